"""What a home must come back to."""

import numpy as np
from sqlalchemy import text

from pipeline.home.folder import Home
from pipeline.operate.verify import verify
from pipeline.publish.maps import read_day
from pipeline.stores.database import open_database


def problems(home):
    with open_database(home := Home.open(home.path)) as engine:
        verdict = verify(engine, home, lambda *_: None)
    return [*verdict.lost, *verdict.faults, *map(str, verdict.waiting)]


def maps_of(home):
    """Each day's bands, method and zones."""
    zones = text("select no2 from no2.zone_days where day = :day order by name")
    found = {}
    with open_database(Home.open(home.path)) as engine, engine.connect() as connection:
        for day in connection.scalars(text("select day from no2.days")).all():
            each = read_day(connection, home.grid, day)
            bands = np.stack([each.maps.no2, each.maps.sigma, 1e15 * each.maps.observed])
            found[day] = bands, each.method, connection.scalars(zones, {"day": day}).all()
    return found


def assert_same(found, expected):
    assert found.keys() == expected.keys()
    for day, (bands, method, zones) in expected.items():
        np.testing.assert_allclose(found[day][0], bands, atol=1e12, rtol=0)
        np.testing.assert_allclose(found[day][2], zones, atol=1e12, rtol=0)
        assert found[day][1] == method
