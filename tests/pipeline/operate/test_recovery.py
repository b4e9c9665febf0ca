import shutil

import numpy as np
import pytest
import shapely
import xarray as xr
import zarr

from pipeline.core.errors import HomeError
from pipeline.home import kept_models, priors
from pipeline.home.folder import Home
from pipeline.operate import rebuild as rebuilding
from pipeline.prior.picture import install_prior
from pipeline.publish import maps as publishing
from pipeline.publish import zones
from pipeline.stores.database import open_database
from tests.support.files import DAY, day, granules, netcdf
from tests.support.jobs import ingest, refill
from tests.support.recovering import assert_same, maps_of, problems
from tests.support.service import command, rows
from tests.support.simulated import field


@pytest.fixture
def home(home, tmp_path):
    """Three days. The first has another model, and a prior."""
    ingest(home, *(x for n in range(3) for x in granules(tmp_path / "in", day(n))))
    install_prior(home, np.full((4, 280, 360), 99, np.uint8), priors.Origin(source="imported"))
    kept_models.promote(home, kept_models.find(home, "paper"))
    refill(home, DAY, DAY)
    with open_database(home) as engine:
        zones.add(engine, home, {"a": shapely.box(-9, 31, -6, 34).wkb}, replace=False)
    return home


def rebuild(home):
    with open_database(home := Home.open(home.path)) as engine:
        return rebuilding.rebuild(engine, home, lambda *_: None)


def edit_zarr(home, name):
    zarr.open_array(home.path / "no2.zarr" / name)[-1, :40] = 7e15


def chunk(home):
    return next(x for x in (home.path / "no2.zarr/measured/c").rglob("*") if x.is_file())


def test_verify_finds_each_damage_and_rebuild_mends_it(home):
    before, history = maps_of(home), rows(home, "table no2.revisions")
    assert problems(home) == []
    sql = {
        "update no2.blocks set no2[5] = 0": "PostGIS and Zarr differ",
        "delete from no2.best_blocks where block > 1": "PostGIS and Zarr differ",
        "delete from no2.blocks where block = 2": "lacks tiles",
        "update no2.zone_sums set observed_no2 = 1.01 * observed_no2": "series in SQL",
        "update no2.zone_values set sigma = 2 * sigma": "series in SQL",
        "delete from no2.zone_covers": "series in SQL",
        "delete from no2.days where day = '2025-06-02'": "PostGIS lacks the map",
    }
    for damage, expected in [
        *((lambda query=query: rows(home, query), words) for query, words in sql.items()),
        (lambda: edit_zarr(home, "measured"), "not those of the inputs"),
        (lambda: edit_zarr(home, "no2"), "alters measured cells"),
        (lambda: chunk(home).write_bytes(b"spoilt"), "Zarr cannot be read"),
        (lambda: (home.path / "no2.zarr/zarr.json").write_text("{"), "Zarr cannot be read"),
        ((home.path / "no2.zarr/zarr.json").unlink, "Zarr cannot be read"),
        (lambda: shutil.rmtree(home.path / "no2.zarr"), "Zarr cannot be read"),
    ]:
        damage()
        assert expected in " ".join(problems(home))
        rebuild(home)
        assert problems(home) == []
        assert_same(maps_of(home), before)
    assert rows(home, "table no2.revisions") == history
    assert xr.open_zarr(home.path / "no2.zarr").no2.sel(time=str(DAY)).notnull().all()
    assert "No map changed" in refill(home, DAY, DAY)


def test_a_rebuild_that_fails_replaces_nothing(home, monkeypatch):
    before = maps_of(home)
    write = publishing.publish

    def fail_on_the_last_day(connection, own, filled, *others):
        changes = write(connection, own, filled, *others)
        assert_same(maps_of(home), before)
        if day(2) in changes:
            raise OSError("No space left on device")
        return changes

    with monkeypatch.context() as patch:
        patch.setenv("NO2FILL_MAX_CLOUD_FRACTION", "0.2")
        patch.setattr(publishing, "publish", fail_on_the_last_day)
        with pytest.raises(OSError, match="No space"):
            rebuild(home)
    assert problems(home) == []
    assert_same(maps_of(home), before)


@pytest.mark.parametrize(
    "pattern", ["inputs/*/*/*.HDF5", "models/paper*", "priors/*", "zones.json"]
)
def test_what_cannot_be_remade_is_named(home, pattern):
    before, path = maps_of(home), next(home.path.glob(pattern))
    path.write_bytes(path.read_bytes()[: -min(900, path.stat().st_size // 2)])
    (problem,) = problems(home)
    assert path.stem in problem
    with pytest.raises(HomeError, match=f"(?s)nothing was replaced.*{path.stem}"):
        rebuild(home)
    assert_same(maps_of(home), before)


def test_rebuild_takes_up_new_screening(home, new_home, tmp_path, monkeypatch):
    monkeypatch.setenv("NO2FILL_MAX_CLOUD_FRACTION", "0.2")
    assert rebuild(home) == {"revised": 3}
    assert rebuild(home) == {"unchanged": 3}
    ingest(fresh := new_home(), tmp_path / "in")
    np.testing.assert_allclose(maps_of(home)[day(2)][0], maps_of(fresh)[day(2)][0], atol=1e12)
    for query in (
        "select id, pixels from no2.granules order by 1",
        "select screening from no2.home",
    ):
        assert rows(home, query) == rows(fresh, query)
    assert rows(home, "select count(*) from no2.revisions where cause ~ 'new screening'") == [(3,)]
    assert problems(home) == []


def test_gridded_inputs_cannot_change_their_quantity(new_home, tmp_path, monkeypatch):
    ingest(home := new_home(), netcdf(tmp_path / "a.nc", [field()]))
    monkeypatch.setenv("NO2FILL_QUANTITY", "total")
    with pytest.raises(HomeError, match="a.nc is gridded"):
        rebuild(home)


def test_the_documented_backup_restores_into_an_empty_database(home, tmp_path):
    before, restored = maps_of(home), tmp_path / "restored"
    left_out = shutil.ignore_patterns("servers", "scratch", "*.zarr", "no2fill.toml")
    shutil.copytree(home.path, restored, ignore=left_out)
    try:
        assert command(restored, "rebuild").stdout.startswith("3 map(s) remade. 0 final")
        assert "agree on all 3 map(s)" in command(restored, "verify").stdout
        command(restored, "stop")
        shutil.copytree(restored, tmp_path / "whole")
        assert "agree on all 3 map(s)" in command(tmp_path / "whole", "verify").stdout
        assert_same(maps_of(Home.open(tmp_path / "whole")), before)
    finally:
        for path in (restored, tmp_path / "whole"):
            command(path, "stop")
