"""All of a day's inputs into one set of measurements, whatever order they came in."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date
from math import ceil
from pathlib import Path

import numpy as np

from models.interface import Measurements
from pipeline.core import days
from pipeline.core.errors import BadInputError, HomeError
from pipeline.core.workers import Worker, cores, share_among_workers
from pipeline.home.folder import Home
from pipeline.home.inputs import GRIDDED, Input, KeptInputs
from pipeline.read.footprints import Footprints
from pipeline.read.formats import refusing_damage
from pipeline.read.gome2 import read_footprints
from pipeline.regrid.swath import regrid_footprints, without_repeats


@dataclass(frozen=True)
class MeasuredDay:
    cells: Measurements
    satellites: list[str]


def measure(home: Home, inputs: Mapping[date, Sequence[Input]]) -> dict[date, MeasuredDay]:
    measured = {
        day: _from_granules(home, day, [each for each in of_day if each.kind != GRIDDED])
        for day, of_day in inputs.items()
    }
    gridded: dict[Input, list[date]] = {}
    for day, of_day in inputs.items():
        for each in of_day:
            if each.kind == GRIDDED:
                gridded.setdefault(each, []).append(day)
    for each in _best_first(list(gridded)):
        _add_gridded(home, each, {day: measured[day].cells for day in gridded[each]})
    return measured


def measure_shared(home: Home, inputs: Mapping[date, Sequence[Input]]) -> dict[date, MeasuredDay]:
    """As `measure`, with a part of the days on each core."""

    def measure_in(helper: Worker, some: Sequence[date]) -> dict[date, MeasuredDay]:
        return helper.call(measure, home, {day: inputs[day] for day in some})

    parts = share_among_workers(measure_in, days.batches([*inputs], ceil(len(inputs) / cores())))
    return {day: each for part in parts for day, each in part.items()}


def cells_of(measured: Mapping[date, MeasuredDay]) -> dict[date, Measurements]:
    return {day: each.cells for day, each in measured.items()}


def satellites_of(measured: Mapping[date, MeasuredDay]) -> dict[date, list[str]]:
    return {day: each.satellites for day, each in measured.items()}


def _from_granules(home: Home, day: date, granules: list[Input]) -> MeasuredDay:
    if not granules:
        return MeasuredDay(Measurements.empty(home.grid.shape), [])
    granules = _best_first(granules)
    parts = without_repeats([_footprints(home, each, day) for each in granules])
    satellites = {
        each.satellite
        for each, part in zip(granules, parts, strict=True)
        if each.satellite and (part.reaching(home.grid) & np.isfinite(part.no2)).any()
    }
    return MeasuredDay(regrid_footprints(Footprints.join(parts), home.grid), sorted(satellites))


def _footprints(home: Home, granule: Input, day: date) -> Footprints:
    with _kept(home, granule) as path, refusing_damage():
        footprints = read_footprints(path, home.settings.screening)
    return footprints[footprints.day == np.datetime64(day)]


def _add_gridded(home: Home, kept: Input, measured: Mapping[date, Measurements]) -> None:
    """Only to the cells that are still unobserved."""
    # These take a second to import, which a home of granules never pays.
    from pipeline.read.opening import open_gridded  # noqa: PLC0415
    from pipeline.regrid.cells import RegriddedFile  # noqa: PLC0415

    quantity = home.settings.quantity
    with _kept(home, kept) as path, open_gridded(path, kept.options, quantity) as source:
        file = RegriddedFile(source, home.grid)
        for day, cells in measured.items():
            gaps, more = np.isnan(cells.no2), file.read(day)
            for name, own in vars(cells).items():
                np.copyto(own, getattr(more, name), where=gaps)


def _best_first(inputs: list[Input]) -> list[Input]:
    return sorted(inputs, key=lambda each: each.precedence, reverse=True)


@contextmanager
def _kept(home: Home, kept: Input) -> Iterator[Path]:
    try:
        yield KeptInputs(home).on_disk(kept)
    except BadInputError as error:
        raise HomeError(
            f"the home's copy {KeptInputs(home).place(kept)} is unusable: {error}; ingest that "
            "file again, or restore it from a backup"
        ) from error
