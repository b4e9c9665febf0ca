"""Reads several gridded files day by day, averages them, and finds where they contradict."""

from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing
from dataclasses import dataclass
from datetime import date, datetime
from functools import reduce
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from models.interface import Measurements
from pipeline.core.grid import Doubles
from pipeline.regrid.overlap import LEAST_OVERLAP, means

if TYPE_CHECKING:
    from pipeline.regrid.cells import RegriddedFile

# Two values agree if they are within this share of each other, or this difference.
_SAME_SHARE, _SAME_MOLECULES_CM2 = 1e-3, 1e12
_WHOLE_CELL = 0.999


@dataclass(frozen=True)
class FileDay:
    """Holds a file's overlap sums for each time of one day, and the share of each cell it spans."""

    steps: Sequence[tuple[datetime, Doubles]]
    coverage: Doubles
    has_overpass_times: bool = False


def read_in_step[Key](
    days_of: Mapping[Key, Sequence[date]],
    open_file: Callable[[Key], AbstractContextManager[RegriddedFile]],
) -> Generator[tuple[date, dict[Key, FileDay]]]:
    """Yields each day in order. A file is opened once, and only while its days are being read."""

    def read(key: Key) -> Generator[FileDay]:
        with open_file(key) as file:
            for day in sorted(days_of[key]):
                yield FileDay(file.steps(day), file.coverage, file.source.has_overpass_times)

    keys_of: dict[date, list[Key]] = {}
    for key, days in days_of.items():
        for day in days:
            keys_of.setdefault(day, []).append(key)
    last_days = {key: max(days, default=None) for key, days in days_of.items()}
    with ExitStack() as stack:
        readers = {key: stack.enter_context(closing(read(key))) for key in days_of}
        for day, keys in sorted(keys_of.items()):
            found = {}
            for key in keys:
                found[key] = next(readers[key])
                if day == last_days[key]:
                    readers[key].close()
            yield day, found


def average(files: Iterable[FileDay]) -> Measurements:
    """Every time counts alike. Ground that two files hold for the same time counts once."""
    by_time: dict[datetime, list[Doubles]] = {}
    for file in files:
        own: dict[datetime, Doubles] = {}
        for time, sums in file.steps:
            own[time] = own[time] + sums if time in own else sums
        for time, sums in own.items():
            by_time.setdefault(time, []).append(sums)
    return means(reduce(np.add, map(_once, by_time.values())))


def _once(sums: list[Doubles]) -> Doubles:
    if len(sums) == 1:
        return sums[0]
    total = np.sum(sums, axis=0)
    return np.asarray(total / np.maximum(total[0], 1))


def covered(files: Iterable[FileDay]) -> NDArray[np.bool_]:
    return np.asarray(sum(file.coverage for file in files) >= LEAST_OVERLAP)


def contradicts(new: FileDay, old: FileDay) -> bool:
    """They contradict if they differ at one time, or if `new` is `old` with cells taken out."""
    shared = (new.coverage > _WHOLE_CELL) & (old.coverage > _WHOLE_CELL)
    for time in dict(new.steps).keys() & dict(old.steps).keys():
        ours, theirs = (
            means(np.sum([sums for x, sums in file.steps if x == time], axis=0)).no2[shared]
            for file in (new, old)
        )
        only_ours, only_theirs = (
            (np.isfinite(x) & np.isnan(y)).any() for x, y in ((ours, theirs), (theirs, ours))
        )
        differ = abs(ours - theirs) > _SAME_MOLECULES_CM2 + _SAME_SHARE * abs(theirs)
        if differ.any() or (only_theirs and not only_ours and np.isfinite(ours).any()):
            return True
    return False
