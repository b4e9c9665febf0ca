"""How often `compare` finds a difference between shuffled weeks of real series, and a 30% change.

usage: python -m benchmarks.shuffled_weeks NO2_FILE...
"""

import os
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import date
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import shapely
from sqlalchemy import Connection

from benchmarks.processes import NO2FILL, run
from pipeline.analyse.differences import HIGHER, LOWER, Differences
from pipeline.analyse.means import Averaging, MeanMap
from pipeline.analyse.zone_series import ZoneSeries
from pipeline.core import days
from pipeline.core.settings import forget_inherited_variables
from pipeline.day import Stores
from pipeline.publish import zones
from pipeline.publish.maps import mapped_days
from pipeline.stores.database import snapshot
from pipeline.sync import open_stores

SHUFFLES = 60
# These are the weeks on each side of a comparison.
LENGTHS = ((2, 2), (4, 4), (4, 13), (13, 13), (25, 25))
WEEKEND_LENGTHS = (13, 51)
# The first four zones lie on the most polluted cells, and the others at random.
RADII_CELLS = (3, 3, 3, 3, 3, 3, 3, 10, 10, 10, 25, 25)

type Split = tuple[list[date], list[date], list[date]]


def add_zones(stores: Stores, random: np.random.Generator) -> list[date]:
    """Returns the days from the first map to the last."""
    grid, shapes = stores.home.grid, {}
    with stores.engine.connect() as connection:
        first, *_, last = mapped_days(connection, date.min, date.max)
        mean = MeanMap.read(connection, grid, days.between(first, last), Averaging()).no2
    for number, radius in enumerate(RADII_CELLS):
        hottest = np.unravel_index(mean.argmax(), grid.shape)
        row, column = hottest if number < 4 else random.integers(grid.shape)  # noqa: PLR2004
        mean[max(row - 15, 0) : row + 15, max(column - 15, 0) : column + 15] = 0
        centre = shapely.Point(grid.lons[column], grid.lats[row])
        shapes[f"zone {number}"] = centre.buffer(radius * grid.lon_step).wkb
    zones.add(stores.engine, stores.home, shapes, replace=True)
    return days.between(first, last)


def shuffled(year: Sequence[date], weeks: tuple[int, int], random: np.random.Generator) -> Split:
    """Gives the days of each side, and all of them in their shuffled order."""
    whole = [week for week in days.batches(year[random.integers(7) :], 7) if week[6:]]
    order = [day for n in random.permutation(len(whole))[: sum(weeks)] for day in whole[n]]
    return order[: 7 * weeks[0]], order[7 * weeks[0] :], order


def false_weekends(year: Sequence[date], weeks: int, random: np.random.Generator) -> Split:
    """Each week's weekend is two days in a row, chosen at random."""
    order = list(year[random.integers(len(year) - 7 * weeks + 1) :][: 7 * weeks])
    pairs = ((week * 2)[random.integers(7) :][:2] for week in days.batches(order, 7))
    weekend = sorted(day for pair in pairs for day in pair)
    return weekend, sorted({*order} - {*weekend}), order


def findings(connection: Connection, split: Split) -> tuple[list[bool], list[bool]]:
    """Says of each zone whether a difference is found, and whether a rise of 30% is."""
    mean, baseline = (ZoneSeries.read(connection, side, Averaging()) for side in split[:2])
    daily = replace(mean.daily, no2=1.3 * mean.daily.no2, fill_sigma=1.3 * mean.daily.fill_sigma)
    raised = replace(mean, no2=1.3 * mean.no2, fill_sigma=1.3 * mean.fill_sigma, daily=daily)
    as_is, changed = (Differences.between(x, baseline, split[2]).verdicts for x in (mean, raised))
    return [each in (HIGHER, LOWER) for each in as_is], [each == HIGHER for each in changed]


def trials(stores: Stores) -> Iterator[tuple[str, tuple[list[bool], list[bool]]]]:
    year = add_zones(stores, random := np.random.default_rng(0))
    with snapshot(stores.engine) as connection:
        for _ in range(SHUFFLES):
            for weeks in LENGTHS:
                found = findings(connection, shuffled(year, weeks, random))
                yield "{} weeks against {}".format(*weeks), found
            for count in WEEKEND_LENGTHS:
                found = findings(connection, false_weekends(year, count, random))
                yield f"Weekends of {count} weeks", found


def main(files: Sequence[Path]) -> None:
    rates = defaultdict(list)
    for file in files:
        with TemporaryDirectory() as folder:
            variables = os.environ | {"NO2FILL_HOME": folder}
            try:
                run([NO2FILL, "init", "--grid-like", file], variables)
                run([NO2FILL, "ingest", file], variables)
                with open_stores(Path(folder)) as stores:
                    for name, found in trials(stores):
                        rates[name].append(np.mean(found, 1))
            finally:
                run([NO2FILL, "stop"], variables)
    print("| Days | A difference is found | A 30% rise is found |\n|---|---|---|")
    for name, each in rates.items():
        print("| {} | {:.1%} | {:.0%} |".format(name, *np.mean(each, 0)))


if __name__ == "__main__":
    forget_inherited_variables()
    main([Path(each) for each in sys.argv[1:]])
