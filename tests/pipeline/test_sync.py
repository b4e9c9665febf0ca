"""The home's files are the truth, and the stores follow them."""

import shutil

import numpy as np
import pytest

from pipeline.core.errors import HomeError
from pipeline.home import journal, kept_models
from pipeline.home.folder import Home
from pipeline.home.journal import ModelAndPrior
from pipeline.learn.series import of_home
from pipeline.operate.rebuild import rebuild
from pipeline.stores import catalogue
from pipeline.stores.database import open_database
from tests.support.files import DAY, day, granules, netcdf
from tests.support.jobs import ingest, measured, refill
from tests.support.recovering import assert_same, maps_of, problems
from tests.support.service import command, published, rows, snapshot
from tests.support.simulated import field


def interrupted(monkeypatch, home, *paths, **options):
    """The home keeps the files, and the database never hears of them."""

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(catalogue, "register", interrupt)
        ingest(home, *paths, **options)


def test_an_interrupted_ingest_is_seen_by_verify_and_finished_by_any_run(
    home, tmp_path, monkeypatch
):
    ingest(home, *granules(tmp_path / "first"))
    interrupted(monkeypatch, home, *granules(tmp_path / "second", day(1)))
    said = command(home.path, "verify", expect=1).stdout
    assert f"{day(1)}: the database has not recorded S-O3M" in said
    assert f"published: {day(1)}" in refill(home, DAY, DAY)
    assert problems(home) == []
    with open_database(home) as engine:
        assert rebuild(engine, home, lambda *_: None) == {"unchanged": 2}


def test_an_interrupted_correction_of_options_is_finished_too(home, tmp_path, monkeypatch):
    path = netcdf(tmp_path / "a.nc", [field()])
    ingest(home, path)
    interrupted(monkeypatch, home, path, scale=2)
    assert problems(home) == ["the database has not recorded a.nc"]
    refill(home, day(9), day(9))
    np.testing.assert_array_equal(measured(home), 2 * field())


def test_a_database_that_is_behind_the_journal_catches_up(home, tmp_path):
    ingest(home, netcdf(tmp_path / "a.nc", [field()]))
    paper = kept_models.keep(home, kept_models.find(home, "paper"))
    journal.append(home, {DAY: ModelAndPrior(paper, None)})
    refill(home, day(9), day(9))
    assert rows(home, "select model from no2.days") == [(paper,)]
    assert rows(home, "select cause from no2.revisions") == [("database restored",)]


def test_rounding_logs_no_revision_and_a_small_real_change_does(home, tmp_path):
    fields = np.array([field(seed) for seed in range(3)])
    ingest(home, netcdf(tmp_path / "a.nc", fields))
    before = published(home, day(2)).no2
    last_bit = netcdf(tmp_path / "b.nc", np.nextafter(fields[:1], np.float32(0)))
    assert "No map changed" in ingest(home, last_bit, revision=1)
    assert rows(home, "table no2.revisions") == []
    np.testing.assert_array_equal(published(home, day(2)).no2, before)
    assert problems(home) == []

    ingest(home, netcdf(tmp_path / "c.nc", fields[:1] + np.float32(1e12)), revision=2)
    assert (DAY,) in rows(home, "select day from no2.revisions")


def test_reading_never_writes_to_zarr(home, tmp_path):
    ingest(home, netcdf(tmp_path / "a.nc", [field()]))
    before = snapshot(home)
    assert problems(home) == []
    assert len([*of_home(home.path).measured()]) == 1
    assert snapshot(home) == before

    shutil.rmtree(home.path / "no2.zarr")
    assert problems(home) == ["Zarr cannot be read"]
    with pytest.raises(HomeError, match="no2fill rebuild"):
        of_home(home.path)
    assert not (home.path / "no2.zarr").exists()


def test_a_home_whose_path_looks_like_a_url_keeps_everything_inside(new_home, tmp_path):
    (folder := tmp_path / "odd").mkdir()
    plain, odd = new_home(), Home.open(new_home().path.rename(folder / "a#b?c=d%20e"))
    for home in (plain, odd):
        ingest(home, netcdf(tmp_path / "a.nc", [field()]))
    command(odd.path, "rebuild")
    assert_same(maps_of(odd), maps_of(plain))
    assert problems(odd) == []
    assert list(folder.iterdir()) == [odd.path]
