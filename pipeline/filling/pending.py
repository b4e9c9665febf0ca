"""Fills queued days, each with the model and prior that it is due."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import date

import numpy as np

from models.interface import Measurements
from pipeline import days
from pipeline.database.publishing import FilledDay
from pipeline.database.queue import Method, Pending
from pipeline.filling.filler import Filler
from pipeline.readers import cores


def fill_pending(
    batch: Sequence[Pending],
    satellites: Mapping[date, list[str]],
    fillers: Callable[[Method], Filler],
    read: Callable[[date, date], Measurements],
) -> list[FilledDay]:
    by_method: dict[Method, list[date]] = {}
    for each in batch:
        by_method.setdefault(each.method, []).append(each.day)
    filled = []
    for method, method_days in by_method.items():
        filler = fillers(method)
        history = filler.model.history_days
        for run in days.runs(method_days):
            window, maps = filler.fill(run, read)
            digests = daily_digests(window)
            for index, day in enumerate(run):
                own = basis(digests[index : index + history + 1])
                filled.append(FilledDay(day, maps[index], satellites[day], method, history, own))
    return sorted(filled, key=lambda each: each.day)


def daily_digests(measured: Measurements) -> list[bytes]:
    with ThreadPoolExecutor(cores()) as threads:
        return list(threads.map(lambda index: _digest(measured[index]), range(len(measured.no2))))


def _digest(day: Measurements) -> bytes:
    hashed = hashlib.sha256()
    for layer in (day.no2, day.sigma, day.weight):
        hashed.update(np.ascontiguousarray(layer).data)
    return hashed.digest()


def basis(digests: Sequence[bytes]) -> str:
    """Of the days that a map depends on."""
    return hashlib.sha256(b"".join(digests)).hexdigest()
