"""Checksums of measured days, which tell whether a map would come out as it did before."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from functools import cache

import numpy as np

from models.interface import Measurements
from pipeline.core import days
from pipeline.core.grid import Grid
from pipeline.stores.map_store import MEASURED, MapStore


@dataclass(frozen=True)
class DayChecksum:
    digest: bytes
    measured_share: float

    @classmethod
    def of(cls, day: Measurements) -> DayChecksum:
        hashed = hashlib.sha256()
        for layer in vars(day).values():
            hashed.update(np.ascontiguousarray(layer).data)
        return cls(hashed.digest(), int(np.count_nonzero(~np.isnan(day.no2))) / day.no2.size)


@cache
def of_empty_day(grid: Grid) -> DayChecksum:
    return DayChecksum.of(Measurements.empty(grid.shape))


def of_stored_days(store: MapStore, chosen: Sequence[date]) -> dict[date, DayChecksum]:
    """Reads a few days that lie close together, a strip of the grid at a time."""
    grid, period = store.home.grid, days.between(chosen[0], chosen[-1])
    hashes, counts = {day: hashlib.sha256() for day in chosen}, dict.fromkeys(chosen, 0)
    for name, field in MEASURED.items():
        for strip in grid.strips:
            for day, cells in zip(period, store.read(name, period, strip), strict=True):
                if day in hashes:
                    hashes[day].update(cells.data)
                    counts[day] += int(np.count_nonzero(~np.isnan(cells))) if field == "no2" else 0
    return {x: DayChecksum(hashes[x].digest(), counts[x] / grid.cells) for x in chosen}


def basis(window: Iterable[date], checksums: Mapping[date, DayChecksum], grid: Grid) -> str:
    """Combines the days that a map depends on. A day that has no checksum is taken to be empty."""
    digests = ((checksums.get(day) or of_empty_day(grid)).digest for day in window)
    return hashlib.sha256(b"".join(digests)).hexdigest()
