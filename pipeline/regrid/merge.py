"""All of a day's inputs into one set of measurements, whatever order they came in."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date
from pathlib import Path

import numpy as np

from models.interface import Measurements
from pipeline.archive import GRIDDED, Archive, Input
from pipeline.errors import BadInputError, HomeError
from pipeline.home import Home
from pipeline.regrid.cells import RegriddedFile
from pipeline.regrid.swath import regrid_footprints, without_repeats
from pipeline.sources.footprints import Footprints
from pipeline.sources.formats import open_gridded, refusing_damage
from pipeline.sources.gome2 import read_granule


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
        with (
            _kept(home, each) as path,
            open_gridded(path, each.options, home.settings.quantity) as source,
        ):
            file = RegriddedFile(source, home.grid)
            for day in gridded[each]:
                _add_where_unobserved(measured[day].cells, file.read(day))
    return measured


def _from_granules(home: Home, day: date, granules: list[Input]) -> MeasuredDay:
    if not granules:
        return MeasuredDay(Measurements.empty(home.grid.shape), [])
    granules = _best_first(granules)
    parts = without_repeats([_footprints(home, each, day) for each in granules])
    satellites = {
        each.satellite
        for each, part in zip(granules, parts, strict=True)
        if each.satellite and len(part[np.isfinite(part.no2)].touching(home.grid))
    }
    return MeasuredDay(regrid_footprints(Footprints.join(parts), home.grid), sorted(satellites))


def _footprints(home: Home, granule: Input, day: date) -> Footprints:
    with _kept(home, granule) as path, refusing_damage():
        footprints = read_granule(path, home.settings.screening).footprints
    return footprints[footprints.day == np.datetime64(day)]


def _add_where_unobserved(cells: Measurements, more: Measurements) -> None:
    gaps = np.isnan(cells.no2)
    for own, other in (
        (cells.no2, more.no2),
        (cells.sigma, more.sigma),
        (cells.weight, more.weight),
    ):
        np.copyto(own, other, where=gaps)


def _best_first(inputs: list[Input]) -> list[Input]:
    return sorted(inputs, key=lambda each: each.precedence, reverse=True)


@contextmanager
def _kept(home: Home, kept: Input) -> Iterator[Path]:
    path = Archive(home).path(kept)
    try:
        yield path
    except BadInputError as error:
        raise HomeError(
            f"the home's copy {path} is unusable: {error}; ingest that file again, or restore it "
            "from a backup"
        ) from error
