"""Merges all of a day's inputs into one set of measurements, whatever order they came in."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from datetime import UTC, date, datetime
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from models.interface import Measurements
from pipeline.core.errors import BadInputError, HomeError
from pipeline.home.folder import Home
from pipeline.home.inputs import GRIDDED, Input, KeptInputs, Options, Provenance
from pipeline.read.formats import refusing_damage
from pipeline.read.granule import Footprints
from pipeline.read.instruments import Instrument
from pipeline.regrid.files import FileDay, average, covered, read_in_step
from pipeline.regrid.swath import regrid_granules

if TYPE_CHECKING:
    from pipeline.regrid.cells import RegriddedFile


type Inputs = Mapping[date, Sequence[Input]]
type CellsByTime = Counter[datetime | None]


def regrid_days(
    home: Home, inputs: Inputs, instrument: Instrument | None
) -> Iterator[tuple[date, Measurements, Provenance]]:
    """Yields the days in order. Gridded files supply the cells that granules leave unobserved."""
    days_of_gridded: dict[Input, list[date]] = {}
    for day, of_day in inputs.items():
        for each in (x for x in of_day if x.kind == GRIDDED or not instrument):
            days_of_gridded.setdefault(each, []).append(day)

    with closing(read_in_step(days_of_gridded, partial(open_kept_gridded, home))) as gridded:
        for day, of_day in sorted(inputs.items()):
            granules = [each for each in of_day if each not in days_of_gridded]
            footprints = {x: _footprints(home, x, instrument) for x in granules if instrument}
            cells, provenance = regrid_granules(day, footprints, home.grid)
            if len(granules) < len(of_day):
                counts = Counter({provenance.overpass_time: np.count_nonzero(~np.isnan(cells.no2))})
                counts += _add_gridded(cells, next(gridded)[1])
                provenance = replace(provenance, overpass_time=_mean_time(counts))
            yield day, cells, provenance


def measured_days(home: Home, inputs: Inputs, instrument: Instrument | None) -> list[Measurements]:
    return [cells for _, cells, _ in regrid_days(home, inputs, instrument)]


def _add_gridded(cells: Measurements, files: Mapping[Input, FileDay]) -> CellsByTime:
    """The files of a revision are averaged, and hide lower revisions on all the ground they span.

    A day whose files were all accepted by the first rules keeps those: each file in turn fills the
    gaps that the better ones leave. The result counts the cells that were added.
    """
    is_first = all(each.options.has_first_rules for each in files)
    is_hidden, counts = np.zeros(cells.no2.shape, bool), Counter[datetime | None]()
    for _, group in groupby(_best_first(files), lambda x: x.id if is_first else x.revision):
        equals = [files[each] for each in group]
        gaps, more = np.isnan(cells.no2) & ~is_hidden, average(equals)
        for name, own in vars(cells).items():
            np.copyto(own, getattr(more, name), where=gaps)
        is_hidden |= not is_first and covered(equals)
        for time, sums in (step for x in equals if x.has_overpass_times for step in x.steps):
            counts[time] += int(np.count_nonzero(gaps & (sums[0] > 0)))
    return counts


def _mean_time(counts: CellsByTime) -> datetime | None:
    if not (known := {time: int(count) for time, count in counts.items() if time and count}):
        return None
    total = sum(int(time.timestamp()) * count for time, count in known.items())
    return datetime.fromtimestamp(total // sum(known.values()), UTC)


def _footprints(home: Home, granule: Input, instrument: Instrument) -> Footprints:
    with _kept(home, granule) as path, refusing_damage():
        return instrument.reader.read_footprints(path, home.settings.screening, home.grid)


@contextmanager
def open_on_grid(
    home: Home, path: Path, options: Options, is_new: bool = False
) -> Iterator[RegriddedFile]:
    # These take a second to import, which a home of granules never pays.
    from pipeline.read.opening import open_gridded  # noqa: PLC0415
    from pipeline.regrid.cells import RegriddedFile  # noqa: PLC0415

    with open_gridded(path, options, home.settings.quantity, is_new) as source:
        yield RegriddedFile(source, home.grid)


@contextmanager
def open_kept_gridded(home: Home, kept: Input) -> Iterator[RegriddedFile]:
    with _kept(home, kept) as path, open_on_grid(home, path, kept.options) as file:
        yield file


def _best_first(inputs: Iterable[Input]) -> list[Input]:
    return sorted(inputs, key=lambda each: each.precedence, reverse=True)


@contextmanager
def _kept(home: Home, kept: Input) -> Iterator[Path]:
    try:
        yield KeptInputs(home).on_disk(kept)
    except BadInputError as error:
        raise HomeError(
            f"the home's copy {KeptInputs(home).place(kept)} is unusable: {error}; ingest that "
            "file again, restore it from a backup, or take it out with `no2fill inputs remove`"
        ) from error
