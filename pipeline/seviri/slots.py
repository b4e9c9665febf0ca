"""Which scenes a mosaic is made of."""

import math
from collections.abc import Container
from datetime import date, datetime, timedelta

from pipeline import days
from pipeline.errors import HomeError
from pipeline.grid import Grid

# Farther from the point under the satellite, pixels are smeared and the air is thick.
_WIDEST_VIEW_DEGREES = 65
_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2


def is_in_view(grid: Grid) -> bool:
    """Whether the satellite over 0 degrees east sees the grid's middle well."""
    lon, lat = map(math.radians, _middle(grid))
    return math.cos(lon) * math.cos(lat) >= math.cos(math.radians(_WIDEST_VIEW_DEGREES))


def check_in_view(grid: Grid) -> None:
    if not is_in_view(grid):
        raise HomeError(
            f"SEVIRI does not see this grid ({grid}) well enough; use `no2fill prior import`"
        )


def midday(day: date, grid: Grid) -> datetime:
    """The whole hour nearest to noon on the grid. Hourly slots have the freest licence."""
    return days.midnight(day) + timedelta(hours=round(12 - _middle(grid)[0] / 15))


def last_day_out(grid: Grid, delay_hours: float) -> date:
    """The latest day whose midday scene is at least that old."""
    limit = days.now() - timedelta(hours=delay_hours)
    return limit.date() - (midday(limit.date(), grid) > limit) * days.ONE_DAY


def in_order_of_choice(
    grid: Grid, last: date, day_count: int, kept: Container[datetime]
) -> list[datetime]:
    """Those already kept come first. The rest are ordered so that any number spread evenly."""
    ages = sorted(range(day_count), key=lambda age: (age * _GOLDEN_RATIO) % 1)
    slots = [midday(last - age * days.ONE_DAY, grid) for age in ages]
    return sorted(slots, key=lambda slot: slot not in kept)


def _middle(grid: Grid) -> tuple[float, float]:
    return ((grid.west + grid.east) / 2 + 180) % 360 - 180, (grid.north + grid.south) / 2
