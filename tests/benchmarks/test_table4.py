import numpy as np

from benchmarks import table4
from benchmarks.cases import CASES
from models.paper.examples import PaperRecipe
from tests.support.files import SMALL, day, geotiff, netcdf
from tests.support.simulated import field

TINY = PaperRecipe(3, masks="real", pretraining_steps=1, places_per_step=1, days_per_place=2)


def test_every_row_is_trained_and_scored(tmp_path, small_steps):
    picture = np.random.default_rng(0).integers(0, 256, (3, *SMALL.for_prior.shape), np.uint8)
    case = tmp_path / CASES[0]
    for folder in (case, tmp_path / "train"):
        folder.mkdir()
        geotiff(folder / "prior.tif", picture, SMALL.for_prior)
    netcdf(tmp_path / "train/no2.nc", [field(seed) for seed in range(10)])
    netcdf(case / "input.nc", [field(seed) for seed in (20, 21)], day(20))
    netcdf(case / "truth.nc", [field(seed, gaps=0) for seed in (20, 21)], day(20))
    rows = table4.rows(TINY)
    for row in rows:
        table4.train_row(tmp_path, tmp_path, row)
    cells = [line.strip("| ").split(" | ") for line in list(table4.table(case, rows, tmp_path))[1:]]
    errors = {name: float(mae) for name, mae, *_ in cells}
    assert {"PatchMatch", *(row.name for row in rows)} < errors.keys()
    for name, mae, _, ratio, _ in cells:
        assert abs(float(ratio.split()[0]) - float(mae) / errors[table4.PAPER]) < 0.02, name
