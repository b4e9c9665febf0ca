import numpy as np
import pytest

from models import registry
from models.interface import Maps
from models.scoring import Errors
from pipeline.home.kept_models import path_of
from pipeline.learn.evaluation import BARNES, Results
from pipeline.learn.on_site import LearningData, objection
from tests.support.files import SMALL, day, netcdf
from tests.support.jobs import ingest
from tests.support.simulated import town_days

DAILY = np.linspace(0.8, 1.2, 14)[:, None] * np.ones(10)
ONE_LUCKY_DAY = DAILY * np.where(np.arange(14) == 13, 0, 1.01)[:, None]


def errors(misses, sigma=None):
    sigma = sigma or np.quantile(misses, 0.9) / 1.6449
    scored = Errors()
    for each in 1e15 * misses:
        scored.add(Maps.of(each, np.full_like(each, 1e15 * sigma), each < 0), np.zeros_like(each))
    return scored


@pytest.mark.parametrize(
    ("candidate", "current", "barnes", "expected"),
    [
        (errors(0.9 * DAILY), DAILY, 1.1 * DAILY, None),
        (errors(0.999 * DAILY), DAILY, 1.1 * DAILY, "its MSE is not 1% below that of old"),
        (errors(0.9 * DAILY), DAILY, 0.8 * DAILY, f"its MSE is not 1% below that of {BARNES}"),
        (errors(DAILY), DAILY * ([0] * 9 + [5]), 2 * DAILY, "its MAE is above that of old"),
        (errors(ONE_LUCKY_DAY), DAILY, 2 * DAILY, "its lead over old could be chance"),
        (errors(0.9 * DAILY, 0.55), DAILY, 2 * DAILY, "its 90% interval holds 50%"),
        (errors(0.9 * DAILY, 1000), DAILY, 2 * DAILY, "its 90% interval holds 100%"),
        (errors(0.5 * DAILY[:6]), DAILY[:6], DAILY[:6], "only 6 day(s) could be scored"),
    ],
)
def test_only_a_clear_winner_meets_no_objection(candidate, current, barnes, expected):
    scored = {"new": candidate, "old": errors(current), BARNES: errors(barnes)}
    results = Results([day(x) for x in range(len(current))], 14, scored, [])
    assert objection(results, "new", "old") == expected


def test_the_covers_of_one_day_count_as_one_draw():
    mixed = DAILY * np.where(np.arange(14) % 2, 0.95, 1.02)[:, None]
    scored = {"new": mixed, "old": DAILY, BARNES: 2 * DAILY}
    sixfold = {name: errors(np.tile(x, (6, 1))) for name, x in scored.items()}
    mixed_days, apart = [day(x % 14) for x in range(84)], [day(x) for x in range(84)]
    assert objection(Results(apart, 84, sixfold, []), "new", "old") is None
    assert "could be chance" in objection(Results(mixed_days, 84, sixfold, []), "new", "old")


def test_a_grid_narrower_than_a_tile_can_learn(new_home, tmp_path, small_steps):
    home = new_home(grid := SMALL.model_copy(update={"rows": 59, "columns": 140}))
    ingest(home, netcdf(tmp_path / "a.nc", town_days(45, grid.shape)[1], grid=grid))
    data = LearningData.of(home)
    candidate = data.train(2, lambda *_: None)
    assert candidate != data.current
    assert registry.record(path_of(home, candidate))["data"]["grid"]["rows"] == 59
