"""Tiles, batches and strips leave no trace in a map, and neither does a run that was replaced."""

import numpy as np
import pytest
import xarray as xr

from models.interface import Measurements
from pipeline.core.errors import HomeError
from pipeline.executor import LocalWorkers
from pipeline.learn import skill
from pipeline.learn.daily_score import score_days
from pipeline.sync import open_stores
from tests.support import jobs
from tests.support.files import DAY, SMALL, day, netcdf
from tests.support.publishing import created
from tests.support.recovering import assert_same, maps_of, problems
from tests.support.service import rows
from tests.support.simulated import field

TALL = SMALL.model_copy(update={"rows": 500, "columns": 30, "lat_step": 0.05})
OFFSETS = (0, 1, 9, 40, 41, 150)


def files(folder):
    return [netcdf(folder / f"{n}.nc", [field(n, TALL.shape)], day(n), grid=TALL) for n in OFFSETS]


@pytest.mark.parametrize("model", ["history", "paper"])
def test_tiles_and_strips_give_the_maps_of_the_whole_grid(new_home, tmp_path, monkeypatch, model):
    whole, tiled = (new_home(TALL, f'model = "{model}"') for _ in range(2))
    jobs.ingest(whole, *(paths := files(tmp_path)))
    with monkeypatch.context() as patch:
        jobs.in_small_tiles(patch)
        cores, fill = set(), LocalWorkers.fill
        patch.setattr(LocalWorkers, "fill", lambda x, y: cores.add(y.tile.core) or fill(x, y))
        jobs.ingest(tiled, *paths[::2])
        jobs.ingest(tiled, *paths[1::2])
    assert len(cores) == {"history": 3, "paper": 1}[model]
    assert_same(maps_of(tiled), maps_of(whole))
    assert problems(tiled) == []
    query = "select basis, measured_history_days, has_best from no2.days order by day"
    assert rows(tiled, query) == rows(whole, query)


def test_the_service_and_fill_give_the_same_maps(new_home, tmp_path):
    (folder := tmp_path / "in").mkdir()
    jobs.ingest(home := new_home(TALL), *files(folder))
    jobs.fill(folder, tmp_path / "filled.nc")
    filled = xr.load_dataset(tmp_path / "filled.nc").no2_best
    stored = xr.open_zarr(home.path / "no2.zarr").no2_best.sel(time=filled.time.dt.floor("D"))
    np.testing.assert_allclose(stored, filled, rtol=0, atol=1e11)


def test_a_grid_of_many_cells_is_scored_on_its_best_measured_part(new_home, tmp_path):
    (no2 := field(0, TALL.shape, gaps=0))[20:400] = np.nan
    jobs.ingest(home := new_home(TALL), netcdf(tmp_path / "a.nc", [no2], grid=TALL))
    with open_stores(home.path) as stores:
        (scores,) = score_days(home, skill.unscored(stores), {DAY: []}).values()
    assert 600 < scores["cells"] < np.isfinite(no2[400:]).sum()


def test_the_workers_of_a_run_that_was_replaced_can_write_nothing(home):
    cells = {DAY: Measurements.of(field())}
    earlier, later = (created(home).for_writing(DAY, DAY) for _ in range(2))
    later.write_measured(cells)
    with pytest.raises(HomeError, match="another run has taken over"):
        earlier.write_measured({DAY: Measurements.of(field(1))})
    np.testing.assert_array_equal(later.read_measured(DAY, DAY).no2[0], field())


def test_the_days_before_an_unusable_input_are_published(home, tmp_path):
    paths = [netcdf(tmp_path / f"{n}.nc", [field(n)], day(n)) for n in (0, 70)]
    jobs.ingest(home, *paths)
    next(home.path.glob("inputs/*/*/70.nc")).unlink()
    with pytest.raises(HomeError, match="70.nc is unusable"):
        jobs.refill(home, DAY, day(70))
    assert rows(home, "select day from no2.pending") == [(day(70),)]


@pytest.mark.parametrize("lost", ["no2", "observed"])
def test_a_day_is_not_published_from_a_chunk_that_went_missing(home, tmp_path, monkeypatch, lost):
    fill = LocalWorkers.fill

    def losing(*arguments):
        found = fill(*arguments)
        next(home.path.glob(f"no2.zarr/{lost}/c/*/0/0")).unlink()
        return found

    monkeypatch.setattr(LocalWorkers, "fill", losing)
    with pytest.raises(HomeError, match=f"lost measurements of {DAY}"):
        jobs.ingest(home, netcdf(tmp_path / "a.nc", [field()]))
    assert rows(home, "select day from no2.pending except select day from no2.days") == [(DAY,)]
