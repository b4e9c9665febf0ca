"""Merges all of a day's inputs into one set of measurements, whatever order they came in."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date
from math import ceil
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from models.interface import Measurements
from pipeline.core import days
from pipeline.core.errors import BadInputError, HomeError
from pipeline.core.workers import Worker, cores, share_among_workers
from pipeline.home.folder import Home
from pipeline.home.inputs import GRIDDED, Input, KeptInputs
from pipeline.read import instruments
from pipeline.read.formats import refusing_damage
from pipeline.read.granule import Footprints
from pipeline.read.instruments import Instrument
from pipeline.regrid.swath import regrid_footprints, without_repeats

if TYPE_CHECKING:
    from pipeline.regrid.cells import RegriddedFile


type Inputs = Mapping[date, Sequence[Input]]


@dataclass(frozen=True)
class RegriddedDays:
    """Holds each day's cells, and the satellites whose granules gave measurements."""

    cells: dict[date, Measurements]
    satellites: dict[date, list[str]]


def regrid_days(home: Home, inputs: Inputs, instrument: Instrument | None) -> RegriddedDays:
    """Granules come first. Each gridded file then supplies the cells that are still unobserved."""
    measured, days_of_gridded = RegriddedDays({}, {}), dict[Input, list[date]]()
    for day, of_day in inputs.items():
        granules = _best_first(each for each in of_day if each.kind != GRIDDED)
        measured.cells[day], measured.satellites[day] = (
            _from_granules(home, day, granules, instrument)
            if granules and instrument
            else (Measurements.empty(home.grid.shape), [])
        )
        for each in {*of_day} - {*granules}:
            days_of_gridded.setdefault(each, []).append(day)

    for kept in _best_first(days_of_gridded):
        with open_kept_gridded(home, kept) as file:
            for day in days_of_gridded[kept]:
                gaps, more = np.isnan(measured.cells[day].no2), file.read(day)
                for name, own in vars(measured.cells[day]).items():
                    np.copyto(own, getattr(more, name), where=gaps)
    return measured


def regrid_in_workers(home: Home, inputs: Inputs) -> RegriddedDays:
    """Does the same as `regrid_days`, with a share of the days on each core."""
    instrument = instruments.of_home(home)

    def regrid_in(worker: Worker, some: Sequence[date]) -> RegriddedDays:
        return worker.call(regrid_days, home, {day: inputs[day] for day in some}, instrument)

    whole = RegriddedDays({}, {})
    for part in share_among_workers(
        regrid_in, days.batches([*inputs], ceil(len(inputs) / cores()))
    ):
        whole.cells.update(part.cells)
        whole.satellites.update(part.satellites)
    return whole


def _from_granules(
    home: Home, day: date, best_first: list[Input], instrument: Instrument
) -> tuple[Measurements, list[str]]:
    parts = []
    for granule in best_first:
        with _kept(home, granule) as path, refusing_damage():
            footprints = instrument.reader.read_footprints(path, home.settings.screening)
        parts.append(footprints[footprints.day == np.datetime64(day)])
    parts = without_repeats(parts)
    satellites = {
        granule.satellite
        for granule, part in zip(best_first, parts, strict=True)
        if granule.satellite and (part.reaching(home.grid) & np.isfinite(part.no2)).any()
    }
    return regrid_footprints(Footprints.join(parts), home.grid), sorted(satellites)


@contextmanager
def open_kept_gridded(home: Home, kept: Input) -> Iterator[RegriddedFile]:
    # These take a second to import, which a home of granules never pays.
    from pipeline.read.opening import open_gridded  # noqa: PLC0415
    from pipeline.regrid.cells import RegriddedFile  # noqa: PLC0415

    quantity = home.settings.quantity
    with _kept(home, kept) as path, open_gridded(path, kept.options, quantity) as source:
        yield RegriddedFile(source, home.grid)


def _best_first(inputs: Iterable[Input]) -> list[Input]:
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
