"""A home with 16 months of simulated maps, whose answers are known."""

from datetime import date

import numpy as np
import shapely

from models.interface import Maps
from pipeline.core.grid import Grid
from pipeline.core.periods import Period
from pipeline.publish import zones
from pipeline.sync import sum_months
from tests.support.publishing import put

GRID = Grid(west=-8, north=35, lon_step=0.1, lat_step=0.1, columns=24, rows=20)
LACKING = date(2019, 10, 20)
DAYS = [day for day in Period.parse("2018-08..2019-11").days if day != LACKING]
PROVISIONAL = Period.parse("2019-11-28..2019-11-30")
MEASURED_EPISODE = Period.parse("2019-10-08..2019-10-10")
FILLED_EPISODE = Period.parse("2019-10-15..2019-10-16")

CITY, TOWN, EDGE = "الدار البيضاء", "Salé", "Edge"
HOSTILE = '=<img src=x onerror="alert(1)"> $\\nope$ {{ 1 + 1 }}'
ZONES = {
    CITY: shapely.box(-7.8, 34.4, -7.4, 34.8),
    TOWN: shapely.box(-7, 34.4, -6.6, 34.8),
    HOSTILE: shapely.box(-7.8, 33.2, -7.4, 33.6),
    EDGE: shapely.box(-5.8, 33.2, -4.8, 33.6),
}
CELLS = {CITY: np.s_[2:6, 2:6], TOWN: np.s_[2:6, 10:14], EDGE: np.s_[14:18, 22:]}


def maps_of(day):
    """The city is 40% lower on Fridays and Saturdays. The town doubles from October 2019."""
    random = np.random.default_rng(day.toordinal())
    no2 = 1e15 * random.uniform(0.95, 1.05) * random.uniform(0.9, 1.1, GRID.shape)
    observed = random.random(GRID.shape) < 0.8
    no2[CELLS[CITY]] *= 6 * (0.6 if day.weekday() in (4, 5) else 1)
    no2[CELLS[TOWN]] *= 2 if day >= date(2019, 10, 1) else 1
    no2[CELLS[EDGE]] *= 20
    if day in MEASURED_EPISODE.days:
        no2[CELLS[CITY]] *= 3
    if day in FILLED_EPISODE.days:
        no2[CELLS[TOWN]] *= 3
        observed[CELLS[TOWN]] = False
    sigma = np.where(observed, 1e14, 3e14)
    return Maps.of(no2.astype("f4"), sigma.astype("f4"), observed)


def store(stores, days=DAYS, shapes=ZONES):
    if shapes:
        zones.add(stores.engine, stores.home, {x: y.wkb for x, y in shapes.items()}, replace=False)
    for day in days:
        put(stores, day, maps_of(day))
    with stores.engine.begin() as connection:
        connection.exec_driver_sql(
            "update no2.days set provisional = true where day between %(first)s and %(last)s",
            vars(PROVISIONAL),
        )
    sum_months(stores)
    return stores.home


def stacked(period, band="no2"):
    days = [x for x in Period.parse(period).days if x in DAYS and x not in PROVISIONAL.days]
    return np.array([getattr(maps_of(day), band) for day in days], float)
