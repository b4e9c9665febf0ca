"""The rules of the product, against real Zarr and PostGIS."""

import os
import shutil
import zipfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np
import pytest
import xarray as xr

from flows.report import IncompleteError
from models import registry
from models.history.model import HistoryModel
from pipeline import tasks
from pipeline.core import days
from pipeline.core.errors import HomeError, ServerError
from pipeline.executor import LocalWorkers
from pipeline.fill.filler import load_filler
from pipeline.home import priors
from pipeline.operate.status import Status
from pipeline.prior.picture import install_prior
from pipeline.publish import maps as publishing
from pipeline.publish.encoding import EncodedStrip, encode_strip
from tests.support.files import DAY, SMALL, day, edited, geotiff, granules, netcdf, uniform
from tests.support.jobs import ingest, measured, refill
from tests.support.service import command, published, rows, snapshot
from tests.support.simulated import field

SIMULATED = "simulated GOME-2"


def values(home):
    return np.unique((measured(home)[published(home, DAY).observed] / 1e15).round(4)).tolist()


def random_prior(home, seed):
    picture = np.random.default_rng(seed).integers(1, 256, (4, *SMALL.for_prior.shape), np.uint8)
    return install_prior(home, picture, priors.Origin(source="a test"))


@pytest.fixture
def granule(tmp_path):
    """The one that covers most of the grid."""
    return granules(tmp_path / "simulated")[1]


def test_granules_become_complete_maps_in_both_stores(home, tmp_path):
    paths = granules(tmp_path / "in") + granules(tmp_path / "in", day(1), version=2)
    assert f"{len(paths)} new" in ingest(home, tmp_path / "in")
    store = xr.open_zarr(home.path / "no2.zarr")
    for when in (DAY, day(1)):
        result, stored = published(home, when), store.sel(time=str(when))
        assert np.isfinite([result.no2, result.sigma]).all()
        assert 0 < result.observed.mean() < 1
        np.testing.assert_array_equal(stored.measured, measured(home, when))
        np.testing.assert_array_equal(
            [stored.no2, stored.no2_sigma, stored.observed, stored.no2_best, stored.no2_best_sigma],
            list(vars(result).values()),
        )
    query = "select observed_share, provisional, satellites, simulated from no2.days where day = :d"
    share = published(home, DAY).observed.mean()
    assert rows(home, query, d=DAY) == [(share, False, ["Metop-B", "Metop-C"], True)]
    kept = {path.name: path.read_bytes() for path in home.path.glob("inputs/*/*/*")}
    assert kept == {path.name: path.read_bytes() for path in paths}


def test_repeats_change_nothing_zipped_renamed_or_not(home, granule, tmp_path):
    ingest(home, granule)
    before = snapshot(home)
    with zipfile.ZipFile(tmp_path / "product.zip", "w") as archive:
        archive.write(granule, f"folder/{granule.name}")
        archive.writestr("manifest.xml", "")
    renamed = shutil.copy(granule, tmp_path / "copy.h5")
    assert "0 new, 3 known" in ingest(home, granule, tmp_path / "product.zip", renamed)
    assert snapshot(home) == before


def test_order_and_batches_do_not_matter(new_home, granule, tmp_path):
    paths = [
        *granules(tmp_path / "in"),
        uniform(granule, tmp_path / "rival.h5", 3e15),
        netcdf(tmp_path / "a.nc", [field(0), field(1)], instrument=SIMULATED),
        netcdf(tmp_path / "b.nc", [field(2)], f"{day(1)}T09", instrument=SIMULATED),
    ]
    together, reversed_ = new_home(), new_home()
    ingest(together, *paths)
    for path in paths[::-1]:
        ingest(reversed_, path)
    for when in (DAY, day(1)):
        np.testing.assert_array_equal(measured(together, when), measured(reversed_, when))
        assert abs(published(together, when).no2 - published(reversed_, when).no2).max() < 1e12


def test_two_writers_at_once(home, tmp_path):
    paths = [netcdf(tmp_path / f"{n}.nc", [field(n)] * 3, f"{day(2 * n)}T0{n}") for n in range(2)]
    with ThreadPoolExecutor() as pool:
        for job in [pool.submit(ingest, home, path) for path in paths]:
            job.result()
    assert rows(home, "select count(*) from no2.maps") == [(5 * 4,)]
    np.testing.assert_array_equal(
        np.isnan(measured(home, day(2))), np.isnan(field(0)) & np.isnan(field(1))
    )


def test_offline_beats_later_revision_beats_earlier_beats_gridded(home, granule, tmp_path):
    ingest(home, netcdf(tmp_path / "a.nc", [np.full(SMALL.shape, 9e15)], instrument=SIMULATED))
    ingest(home, uniform(granule, tmp_path / "b.h5", 1e15))
    assert values(home) == [1, 9]
    ingest(home, uniform(granule, tmp_path / "c.h5", 2e15, {"Revision": "07"}))
    assert values(home) == [2, 9]
    ingest(
        home, uniform(granule, tmp_path / "d.h5", 3e15, {"ProductType": "O3MOTO", "Revision": "03"})
    )
    assert values(home) == [3, 9]
    assert "No map changed" in ingest(
        home, uniform(granule, tmp_path / "e.h5", 4e15, {"Revision": "08"})
    )
    causes = rows(home, "select cause from no2.revisions order by id")
    assert causes == [("input b.h5",), ("input c.h5",), ("input d.h5",)]


def test_a_higher_revision_corrects_a_gridded_file(home, tmp_path):
    for revision in (1, 3, 2):
        path = netcdf(tmp_path / f"{revision}.nc", [np.full(SMALL.shape, revision * 1e15)])
        ingest(home, path, revision=revision)
    assert values(home) == [3]


def test_a_day_that_loses_its_measurements_loses_its_map(home, granule, tmp_path):
    ingest(home, granule)
    cloudy = uniform(granule, tmp_path / "a.h5", 1e15, {"ProductType": "O3MOTO"}, cloud=0.9)
    assert "withdrawn" in ingest(home, cloudy)
    assert rows(home, "select (select count(*) from no2.maps), withdrawn from no2.revisions") == [
        (0, True)
    ]
    assert xr.open_zarr(home.path / "no2.zarr").no2.sel(time=str(DAY)).isnull().all()


def test_a_pass_over_midnight_is_split(home, granule, tmp_path):
    with h5py.File(granule) as file:
        lon, lat = (file[f"GEOLOCATION/{axis}Centre"][()] for axis in ("Longitude", "Latitude"))
    middle = np.hypot(lon - 352.5, lat - 32.5).argmin()

    def late(time):
        offset = time["MillisecondOfDay"] - time["MillisecondOfDay"][middle] + 86_400_000
        time["Day"] += offset // 86_400_000
        time["MillisecondOfDay"] = offset % 86_400_000
        return time

    ingest(home, edited(uniform(granule, tmp_path / "a.h5", 1e15), tmp_path / "b.h5", Time=late))
    before, after = (published(home, when).observed for when in (DAY, day(1)))
    assert min(before.sum(), after.sum()) > 100
    assert (before & after).sum() < 5


def test_bad_files_are_refused_by_name_and_the_rest_go_on(home, tmp_path):
    good = netcdf(tmp_path / "good.nc", [field()])
    (tmp_path / "it's; cut.nc").write_bytes(good.read_bytes()[:3000])
    (tmp_path / "empty.zip").touch()
    with pytest.raises(IncompleteError, match="refused it's; cut.nc: it is damaged") as caught:
        ingest(home, tmp_path / "it's; cut.nc", good, tmp_path / "empty.zip")
    assert "1 day(s) published" in caught.value.summary
    assert "scratch" not in str(caught.value)
    assert rows(home, "select name, state, left(reason, 11) from no2.granules order by 1") == [
        ("empty.zip", "refused", "it is empty"),
        ("good.nc", "accepted", None),
        ("it's; cut.nc", "refused", "it is damag"),
    ]


def test_options_settle_a_file_and_are_kept_and_can_be_corrected(home, tmp_path):
    paths = [geotiff(tmp_path / f"{when}.tif", field() / 1e19) for when in (DAY, day(1))]
    with pytest.raises(IncompleteError, match="pass --units"):
        ingest(home, *paths, instrument="TROPOMI")
    with pytest.raises(IncompleteError, match="pass --instrument"):
        ingest(home, *paths, units="mol/m2")
    assert "2 day(s) published" in ingest(home, *paths, units="mmol/m2", instrument="tropomi")
    assert "2 known" in ingest(home, *paths)
    assert "2 day(s) revised" in ingest(home, *paths, units="mol/m2")
    np.testing.assert_allclose(measured(home, day(1)), field() * 6.02214076, rtol=1e-6)
    with pytest.raises(IncompleteError, match="check the unit"):
        ingest(home, *paths, units="molecules/cm2")
    assert rows(home, "select distinct state, options->>'units' from no2.granules") == [
        ("accepted", "mol/m2")
    ]


def test_unlike_data_never_mix(home, granule, tmp_path, monkeypatch):
    ingest(home, granule)
    with pytest.raises(IncompleteError, match="from GOME-2, and this home holds simulated GOME-2"):
        ingest(home, netcdf(tmp_path / "a.nc", [field()], instrument="GOME-2B"))
    total = geotiff(tmp_path / f"{DAY}.tif", field(), names=["NO2_column_number_density"])
    with pytest.raises(IncompleteError, match="holds the total column"):
        ingest(home, total, units="molec/cm2", instrument=SIMULATED)
    monkeypatch.setenv("NO2FILL_MAX_CLOUD_FRACTION", "0.3")
    with pytest.raises(HomeError, match="max_cloud_fraction = 0.5"):
        ingest(home, granule)


def test_a_final_day_keeps_its_prior_until_refilled(home, tmp_path):
    today, old = days.now().date(), random_prior(home, 0)
    ingest(home, *(netcdf(tmp_path / f"a{x}.nc", [field(0)], x) for x in (DAY, today)))
    new = random_prior(home, 1)
    ingest(home, *(netcdf(tmp_path / f"b{x}.nc", [field(1)], x) for x in (DAY, today)), revision=1)
    query = "select provisional, prior from no2.days order by day"
    assert rows(home, query) == [(False, old), (True, new)]
    refill(home, DAY, today)
    assert rows(home, query) == [(False, new), (True, new)]
    assert rows(home, "select day, cause, old_prior from no2.revisions order by id") == [
        (DAY, f"input b{DAY}.nc", old),
        (DAY, "refill", old),
    ]


def test_the_prior_is_reduced_once(home, tmp_path, monkeypatch):
    calls, reduce = [], HistoryModel.reduce_prior
    monkeypatch.setattr(HistoryModel, "reduce_prior", lambda *x: calls.append(1) or reduce(*x))
    random_prior(home, 0)
    for offset in range(2):
        load_filler.cache_clear()
        ingest(home, netcdf(tmp_path / f"{offset}.nc", [field()], day(offset)))
    assert calls == [1]


@dataclass
class SumOfThreeDays:
    peaks: tuple = ()
    history_days = 2
    has_best = False
    margin_cells = None

    def start(self, *_):
        return SumOfThreeDays()

    def remember(self, no2):
        self.peaks = (*self.peaks[-1:], np.nan_to_num(no2).max())

    def estimate(self, today, _):
        total = np.full_like(today.no2, sum(self.peaks) + np.nanmax(today.no2))
        return total, total


def test_a_late_input_refreshes_the_days_that_looked_back_on_it(home, tmp_path, monkeypatch):
    monkeypatch.setattr(registry, "load", lambda *_: SumOfThreeDays())
    monkeypatch.setattr(tasks, "_loaded", registry.load)
    monkeypatch.setattr(LocalWorkers, "fill", lambda _, task: tasks.fill(task, 1))
    level = np.where(np.isnan(field()), np.nan, 1e15)
    ingest(home, netcdf(tmp_path / "a.nc", [level, level * np.nan, level, level, level]))
    ingest(home, netcdf(tmp_path / "late.nc", [10 * level], day(1)))
    filled = [published(home, day(n)).no2[np.isnan(level)][0] / 1e15 for n in range(5)]
    np.testing.assert_allclose(filled, [1, 11, 12, 12, 3], rtol=1e-6)
    assert rows(home, "select day from no2.revisions order by day") == [(day(2),), (day(3),)]


def test_a_failed_publication_shows_nothing_and_the_next_run_finishes_it(
    home, tmp_path, monkeypatch
):
    ingest(home, netcdf(tmp_path / "a.nc", [field(0)]))
    late = netcdf(tmp_path / "b.nc", [field(1)], f"{DAY}T09")
    with monkeypatch.context() as patch:
        patch.setattr(
            publishing,
            "encode_strip",
            lambda *x: EncodedStrip(encode_strip(*x).rows | {"best_blocks": b"broken"}, 0),
        )
        with pytest.raises(ServerError, match="COPY"):
            ingest(home, late)
    np.testing.assert_array_equal(measured(home), field(0))
    assert rows(home, "table no2.revisions") == []
    assert "1 day(s) revised" in ingest(home, late)


def test_new_stores_are_remade_from_what_the_home_keeps(home, new_database, tmp_path, monkeypatch):
    first = random_prior(home, 0)
    ingest(home, geotiff(tmp_path / f"{DAY}.tif", field() / 3e16), units="DU", instrument="OMI")
    before = published(home, DAY)
    random_prior(home, 1)
    (tmp_path / f"{DAY}.tif").unlink()
    for name in ("no2.zarr", "prior.zarr"):
        shutil.rmtree(home.path / name)
    monkeypatch.setenv("NO2FILL_DATABASE_URL", new_database())
    ingest(home, netcdf(tmp_path / "next.nc", [field()], day(1), instrument="OMI"))
    assert rows(home, "select prior from no2.days where day = :d", d=DAY) == [(first,)]
    assert abs(published(home, DAY).no2 - before.no2).max() < 1e12
    assert abs(xr.open_zarr(home.path / "no2.zarr").no2[-2] - before.no2).max(skipna=False) < 1e12
    shutil.rmtree(home.path / "prior.zarr")
    ingest(home, tmp_path / "next.nc")
    assert "rgb" in xr.open_zarr(home.path / "prior.zarr")


def test_a_lost_copy_is_named_and_ingesting_it_again_mends_it(home, tmp_path):
    first, second = (
        netcdf(tmp_path / f"{seed}.nc", [field(seed)], f"{DAY}T0{seed}") for seed in range(2)
    )
    ingest(home, first)
    next(home.path.glob("inputs/*/*/0.nc")).unlink()
    with pytest.raises(HomeError, match="0.nc is unusable"):
        ingest(home, second)
    assert "1 day(s) revised" in ingest(home, first, second)


@pytest.mark.parametrize(
    ("harm", "message"),
    [(Path.unlink, f"lost measurements of {DAY}"), (lambda x: os.truncate(x, 99), "is damaged")],
)
def test_no_day_is_filled_from_a_lost_or_cut_chunk(home, tmp_path, harm, message):
    ingest(home, netcdf(tmp_path / "a.nc", [field()]))
    harm(next(home.path.glob("no2.zarr/measured/c/*/0/0")))
    for later in (1, 20):
        with pytest.raises(HomeError, match=f"^[^\n]*{message}[^\n]*`no2fill rebuild`[^\n]*$"):
            ingest(home, netcdf(tmp_path / f"{later}.nc", [field(later)], day(later)))
    assert rows(home, "select day from no2.days") == [(DAY,)]
    assert message in Status.of(home.path).concerns["zarr"]
    assert "3 map(s) remade" in command(home.path, "rebuild").stdout
    assert "zarr" not in Status.of(home.path).concerns
