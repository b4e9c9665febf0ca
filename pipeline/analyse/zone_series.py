"""The zones' daily values and their means over any set of days, as the database defines them."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, fields
from datetime import date
from difflib import get_close_matches
from typing import Self

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import Connection, text

from pipeline.analyse.means import Averaging
from pipeline.core.errors import HomeError
from pipeline.core.grid import Doubles

# A home with no zones is treated as if it had this one.
WHOLE_GRID = "Whole map"
# A day of a zone counts as measured if this share of its area was.
MEASURED_SHARE = 0.5

# A subquery for each zone can be planned to read every zone's days, just after zones are loaded.
_OF_ZONES = """
    with summed as materialized (
        select name, array_agg(s::no2.sums) as series from no2.zone_sums s
        where name = any(:names) and day = any(cast(:days as date[])) group by name
    )
    select name, share_on_grid, series
    from no2.zones left join summed using (name) where name = any(:names)
"""
_OF_GRID = """
    with whole as materialized (
        select array(select no2.covers(st_makeenvelope(
            west, north - rows * lat_step, west + columns * lon_step, north, 4326), '')) as covers
        from no2.home
    )
    select :whole_grid as name, 1::real as share_on_grid, array(
        select no2.area_sums(covers, day, day) from whole, unnest(cast(:days as date[])) day
    ) as series
"""
_WITH_MEANS = """
    with areas as materialized ({areas})
    select name, m.*, fill.sigma as fill_sigma, daily.day_numbers, daily.by_day
    from areas, no2.mean_of(series, share_on_grid, :count, :with_provisional, :observed_only) m,
    lateral (
        select array_agg(day - date '0001-01-01' + 1) as day_numbers, array_agg(of_fill) as of_fill,
            array_agg(array[v.no2, v.sigma, f.sigma, v.observed_share, v.km2]) as by_day
        from unnest(series) s join no2.days d using (day),
            lateral (
                select ('', day, observed_km2, filled_km2, observed_no2, filled_no2, 0,
                    filled_sigma)::no2.sums as of_fill
                offset 0
            ) exactly_measured,
            no2.day_mean(s, :observed_only) v, no2.day_mean(of_fill, :observed_only) f
        where :with_provisional or not d.provisional
    ) daily, no2.mean_of(daily.of_fill, 1, 1, true, :observed_only) fill
"""


@dataclass(frozen=True)
class Daily:
    """Each array is (days, zones), with NaN where a day is not in the mean."""

    no2: Doubles
    sigma: Doubles
    fill_sigma: Doubles
    observed_share: Doubles
    # A day counts in the mean by this area.
    km2: Doubles


@dataclass(frozen=True)
class ZoneSeries:
    """Apart from `daily`, each array has the value of `no2.zone_means` for each zone."""

    names: list[str]
    days: list[date]
    daily: Daily
    no2: Doubles
    sigma: Doubles
    # This is the part of sigma that comes from filled cells.
    fill_sigma: Doubles
    observed_share: Doubles
    share_on_grid: Doubles

    @classmethod
    def read(
        cls,
        connection: Connection,
        chosen: Sequence[date],
        averaging: Averaging,
        names: Sequence[str] = (),
    ) -> Self:
        """Reads the named zones, or else all of them."""
        names = zone_names(connection, names)
        query = text(_WITH_MEANS.format(areas=_OF_ZONES if names else _OF_GRID))
        values = {"days": list(chosen), "count": len(chosen), "names": names}
        found = connection.execute(query, values | {"whole_grid": WHOLE_GRID} | vars(averaging))
        by_name, names = {row.name: row for row in found}, names or [WHOLE_GRID]
        rows = [by_name[name] for name in names]
        daily = np.full((len(fields(Daily)), len(chosen), len(rows)), np.nan)
        position = {day.toordinal(): number for number, day in enumerate(chosen)}
        for zone, row in enumerate(rows):
            if at := [position[number] for number in row.day_numbers or ()]:
                daily[:, at, zone] = np.array(row.by_day, float).T
        columns = ("no2", "sigma", "fill_sigma", "observed_share", "share_on_grid")
        means = (np.array([getattr(row, column) for row in rows], float) for column in columns)
        return cls(names, list(chosen), Daily(*daily), *means)

    @property
    def is_measured(self) -> NDArray[np.bool_]:
        return self.daily.observed_share >= MEASURED_SHARE


def zone_names(connection: Connection, wanted: Sequence[str] = ()) -> list[str]:
    """Checks that the wanted zones exist, or lists all if none is wanted."""
    known = list(connection.scalars(text("select name from no2.zones order by name")))
    names = list(dict.fromkeys(unicodedata.normalize("NFC", name) for name in wanted))
    if unknown := [name for name in names if name not in known]:
        close = "".join(f" is {x!r} meant?" for x in get_close_matches(unknown[0], known, 1))
        advice = close or " `no2fill zones list` shows them"
        raise HomeError(f"there is no zone named {unknown[0]!r};{advice}")
    return names or known
