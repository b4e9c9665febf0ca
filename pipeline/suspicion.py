"""Finds the new gridded files that were accepted, but look like mistakes."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import date, timedelta
from statistics import median

import numpy as np

from pipeline.core import days
from pipeline.home.inputs import Entry
from pipeline.stores.map_store import MapStore

_NEARBY = timedelta(days=30)
# Of 2,134 real days over six regions, 17 are this many times above or below those around them.
_ODD_RATIO = 3
_LEAST_CELLS = 20
_LEAST_DAYS = 2


def describe(
    new: Sequence[Entry], held: Sequence[Entry], mapped: Sequence[date], store: MapStore
) -> Iterator[str]:
    """`held` has all the gridded inputs, the new ones included."""
    days_of: dict[str, set[date]] = {}
    for entry in held:
        for day, digest in entry.digests.items():
            days_of.setdefault(digest, set()).add(day)
    new_days = {day for entry in new for day in entry.digests}
    near = {x for run in days.runs(new_days) for x in _around(run[0], run[-1])}.intersection(mapped)
    # A lone file that is the whole archive has nothing to be compared with.
    levels = _levels(store, near) if new[1:] or near - new_days else {}
    for entry in new:
        if doubt := _repeat(entry, days_of) or _odd_level(entry, levels, new_days):
            yield (
                f"Warning: {entry.input.name} {doubt}. If that is a mistake, run "
                f"`no2fill inputs remove {entry.input.short_id}`."
            )


def _repeat(entry: Entry, days_of: Mapping[str, set[date]]) -> str | None:
    for day, digest in entry.digests.items():
        if others := days_of.get(digest, set()) - {day}:
            return f"has on {day} exactly the values of {min(others)}"
    return None


def _odd_level(entry: Entry, levels: Mapping[date, float], new_days: set[date]) -> str | None:
    """A file is compared with the days that the home had before, or else with the other files."""
    around = _around(min(entry.digests), max(entry.digests))
    others = [day for day in around if day in levels and day not in entry.digests]
    earlier = [day for day in others if day not in new_days]
    own = [levels[day] for day in entry.digests if day in levels]
    if not own or not (earlier or len(others) >= _LEAST_DAYS):
        return None
    ratio = median(own) / median(levels[day] for day in earlier or others)
    if 1 / _ODD_RATIO < ratio < _ODD_RATIO:
        return None
    side = "above" if ratio > 1 else "below"
    return f"lies {max(ratio, 1 / ratio):.1f} times {side} the days around it"


def _around(first: date, last: date) -> list[date]:
    return days.between(first - _NEARBY, last + _NEARBY)


def _levels(store: MapStore, wanted: set[date]) -> dict[date, float]:
    """Gives each day's typical size of a measurement."""
    levels = {}
    for run in days.runs(wanted):
        for batch in days.batches(run, store.home.grid.days_per_batch):
            for day, no2 in zip(batch, store.read_measured(batch[0], batch[-1]).no2, strict=True):
                sizes = abs(no2[np.isfinite(no2)])
                if sizes.size >= _LEAST_CELLS and (level := float(np.median(sizes))):
                    levels[day] = level
    return levels
