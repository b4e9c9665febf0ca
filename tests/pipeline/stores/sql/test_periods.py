from dataclasses import astuple

import numpy as np
import pytest
from sqlalchemy import text

from benchmarks.means import ERROR_MODELS
from benchmarks.simulated import simulated_day
from models import registry
from models.interface import Measurements, complete
from pipeline.core import days
from pipeline.core.errors import ServerError
from pipeline.core.grid import MOROCCO
from pipeline.simulator.atmosphere import no2_molecules_cm2
from pipeline.sync import open_stores
from tests.support.files import DAY, SMALL, day
from tests.support.publishing import put, varied
from tests.support.service import rows

# Of six days, two have no map, and the last is provisional.
MAPS = {offset: varied(offset) for offset in (0, 1, 3, 5)}
PERIOD = f"'{DAY}', '{day(5)}'"
BOX = "st_makeenvelope(-9, 29.2, -5, 33)"


@pytest.fixture
def home(home):
    with open_stores(home.path) as stores:
        for offset, maps in MAPS.items():
            put(stores, day(offset), maps)
    rows(home, "update no2.days set provisional = true where day = :day", day=day(5))
    return home


def mean_map(home, arguments):
    query = f"select valarray from st_dumpvalues(no2.mean_map({arguments})) order by nband"
    return np.array([band for (band,) in rows(home, query)], float)


@pytest.mark.parametrize("provisional", [False, True])
@pytest.mark.parametrize("observed_only", [False, True])
def test_the_mean_map_and_its_points(home, provisional, observed_only):
    counted = list(MAPS.values())[: 3 + provisional]
    values = [np.ma.array(x.no2, float, mask=~x.observed & observed_only) for x in counted]
    arguments = f"{PERIOD}, {provisional}, {observed_only}"
    no2, sigma, observed, mapped, expected = mean_map(home, arguments)
    np.testing.assert_allclose(no2, np.ma.mean(values, 0).filled(np.nan), atol=1e9)
    np.testing.assert_array_equal(observed, sum(x.observed * 1 for x in counted))
    assert ({*mapped.flat}, {*expected.flat}) == ({len(counted)}, {6})
    for row, column in [(0, 0), (69, 89), (64, 63), *np.argwhere(observed == 0)[:1]]:
        point = f"{SMALL.lons[column]}, {SMALL.lats[row]}"
        (found,) = rows(home, f"select * from no2.point_mean({point}, {arguments})")
        wanted = [x[row, column] for x in (no2, sigma, expected, mapped, observed)]
        np.testing.assert_allclose(np.array(found[:5], float), wanted, rtol=1e-5)


def test_an_area_mean_is_the_mean_of_its_final_days(home):
    daily = f"no2.in_area({BOX}, {PERIOD}) where not provisional"
    ((no2, sigma, share),) = rows(
        home, f"select avg(no2), avg(sigma), avg(observed_share) from {daily}"
    )
    (found,) = rows(home, f"select * from no2.area_mean({BOX}, {PERIOD})")
    assert (found[0], *found[2:]) == pytest.approx((no2, 6, 3, 3, share * 3 / 6, 1))
    assert sigma / 3**0.5 < found[1] < sigma


def test_observed_only_weighs_each_day_by_what_it_measured(home):
    mean = "sum(no2 * observed_share) / sum(observed_share)"
    expected = rows(home, f"select {mean} from no2.in_area({BOX}, {PERIOD}, true)")
    query = f"select no2 from no2.area_mean({BOX}, {PERIOD}, true, observed_only => true)"
    assert rows(home, query)[0] == pytest.approx(expected[0], rel=1e-5)


def test_a_period_with_no_map_still_gives_its_counts(home):
    none = "'2024-02-01', '2024-02-29'"
    assert rows(home, f"select * from no2.area_mean({BOX}, {none})") == [
        (None, None, 29, 0, 0, 0, 1)
    ]
    np.testing.assert_equal(mean_map(home, none)[:, 5, 5], [np.nan, np.nan, 0, 0, 29])


def test_a_wrong_period_is_an_error(home):
    calls = [
        "mean_map(",
        "zone_means(",
        "point_mean(-7, 33, ",
        f"area_mean({BOX}, ",
        f"in_area({BOX}, ",
    ]
    for call in calls:
        for period in (
            "'2025-06-02', '2025-06-01'",
            "null, '2025-06-01'",
            "'0025-06-01', '2025-06-01'",
        ):
            with pytest.raises(ServerError, match="period"):
                rows(home, f"select * from no2.{call}{period})")


def test_units(home):
    query = "select no2.to_mol_m2(6.02214076e15), no2.to_du(2.6867e15), no2.to_du(null)"
    assert rows(home, query)[0] == pytest.approx((1e-4, 0.1, None))


@pytest.mark.parametrize("instrument", ["GOME-2", "simulated GOME-2", "TROPOMI", "OMI", None])
def test_the_sigma_of_a_mean_is_the_one_fitted_for_the_instrument(home, instrument):
    rows(home, "update no2.home set instrument = :name", name=instrument)
    model = ERROR_MODELS["GOME-2" if "GOME" in str(instrument) else "TROPOMI"]
    ((*constants, cell_km2),) = rows(home, "table no2.error_model")
    assert constants == list(astuple(model))
    for box in (
        BOX,
        "st_makeenvelope(-7.2, 33, -7, 33.2)",
        "st_makeenvelope(-7, 33, -6.99, 33.01)",
    ):
        query = f"""
            select observed_km2, filled_km2, observed_sigma, filled_sigma, observed_no2 + filled_no2
            from no2.placed({box}) p, no2.area_sums(p.covers, '{DAY}', '{day(3)}')
        """
        sums = np.array(rows(home, query)) / [1, 1, 1e15, 1e15, 1e15]
        expected = 1e15 * model.sigma(sums.T, cell_km2)
        found = rows(home, f"select sigma from no2.area_mean({box}, {PERIOD})")
        assert found == [(pytest.approx(expected, rel=1e-5),)]


def test_sigma_covers_the_simulated_truth(new_home, tmp_path):
    period, model = days.between(DAY, day(59)), registry.load(registry.find("history"))
    lead_in = [Measurements.empty(MOROCCO.shape)] * model.history_days
    seen = [simulated_day(each, tmp_path / "granule") for each in period]
    maps = complete(model, Measurements.stack([*lead_in, *seen]), None)
    lon, lat = np.meshgrid(MOROCCO.lons, MOROCCO.lats)
    truth = np.array([no2_molecules_cm2(each, lon, lat) for each in period])
    random, errors = np.random.default_rng(0), {}
    query = text("""
        select no2, sigma from generate_series(0, 59, :days) n,
            no2.area_mean(st_makeenvelope(:w, :s, :e, :n), :day + n, :day + n + :days - 1)
        order by n
    """)
    with open_stores(new_home(MOROCCO).path) as stores:
        for index, each in enumerate(period):
            put(stores, each, maps[index], "GOME-2")
        towns = np.argwhere(truth.mean(0) > 1.5e15)
        anywhere = random.integers(0, 192, (40, 2))
        places = {
            "town": [(x, 2) for x in random.choice(towns, 40)],
            "district": [(x, 8) for x in anywhere],
            "region": [(x, 32) for x in anywhere],
        }
        with stores.engine.connect() as connection:
            for kind, boxes in places.items():
                for corner, cells in boxes:
                    top, left = corner.clip(0, 192 - cells).tolist()
                    box = np.s_[top : top + cells, left : left + cells]
                    true = np.average(truth[:, *box], (1, 2), np.cos(np.radians(lat[box])))
                    west, north = -18 + left / 10, 38.4 - top / 10
                    edges = {"w": west, "n": north, "e": west + cells / 10, "s": north - cells / 10}
                    for length in (1, 6, 30):
                        values = edges | {"day": DAY, "days": length}
                        no2, sigma = np.transpose(connection.execute(query, values).all())
                        error = (no2 - true.reshape(-1, length).mean(1)) / sigma
                        errors.setdefault((kind, length), []).extend(error)
    for key, sigmas in errors.items():
        held, size = np.mean(np.abs(sigmas) < 1.645), np.sqrt(np.mean(np.square(sigmas)))
        print(key, f"holds {held:.0%}; the errors' RMS is {size:.2f} sigma")
        assert held >= 0.83, key
        assert size >= 0.4, key
