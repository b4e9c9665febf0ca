"""Reads a file through as a home would, and gives the entry that the home would keep for it."""

import hashlib
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, get_args

import numpy as np

from pipeline.core import days, workers
from pipeline.core.errors import BadInputError
from pipeline.core.files import checksum
from pipeline.core.settings import Quantity
from pipeline.home.folder import Home
from pipeline.home.inputs import GRIDDED, Entry, Input, Options, Original
from pipeline.read import instruments
from pipeline.read.formats import refusing_damage
from pipeline.read.granule import IMPOSSIBLE
from pipeline.read.instruments import Instrument
from pipeline.regrid.merge import open_on_grid

if TYPE_CHECKING:
    from pipeline.regrid.cells import RegriddedFile

# Several days are read at once only up to this size, since each takes about 100 bytes for a cell.
_SMALL_CELLS = 2**20


def inspect_granule(
    home: Home, path: Path, input_id: str, instrument: Instrument
) -> tuple[str, Entry]:
    """Reads a granule through, and returns its instrument's name and its entry."""
    with refusing_damage():
        granule = instrument.reader.read_granule(path, home.settings.screening, home.grid)
        original = original_of_crop(path, instrument)
    kept = granule.as_input(input_id, path.name)
    if original:
        checksums = {"original_checksum": original.checksum, "crop_checksum": checksum(path)}
        kept = kept.model_copy(update=checksums)
    entry = Entry(input=kept, days=granule.days_on(home.grid), pixels=granule.counts)
    return granule.instrument, entry


def original_of_crop(path: Path, instrument: Instrument | None) -> Original | None:
    """Gives None unless the file is a crop."""
    reader = instrument.cropping_reader if instrument else None
    with refusing_damage():
        return reader.original(path) if reader else None


def inspect_gridded(home: Home, path: Path, input_id: str, options: Options) -> tuple[str, Entry]:
    """Reads a gridded file through, and returns its instrument's name and its entry."""
    digests, likely, cells = {}, Counter[str | None](), 0
    with open_on_grid(home, path, options, is_new=True) as file:
        source = file.source
        instrument = instruments.settle_name(source.instrument, options.instrument)
        _check_quantity(source.quantity, home.settings.quantity)
        is_small = (
            max(home.grid.cells, len(source.axes.x.order) * len(source.axes.y.order))
            <= _SMALL_CELLS
        )
        with ThreadPoolExecutor(workers.cores() if is_small else 1) as threads:
            found = threads.map(partial(_inspect_day, file), file.steps_by_day, buffersize=4)
            for day, (digest, count, quantity) in zip(file.steps_by_day, found, strict=True):
                workers.renew_processor_limit()
                if count:
                    digests[day], cells = digest, cells + count
                    likely[quantity] += 1
    _check_likely_quantity(likely, home.settings.quantity)
    last = days.now().date() + days.ONE_DAY
    for day in (x for x in digests if not days.ORIGIN <= x <= last):
        raise BadInputError(f"its day {day} is not between {days.ORIGIN} and today")
    # A revision also replaces a day on which it has only gaps.
    covered = [x for x in file.steps_by_day if options.revision and days.ORIGIN <= x <= last]
    impossible = sum(source.impossible.values())
    return instrument, Entry(
        input=Input(
            id=input_id,
            name=path.name,
            kind=GRIDDED,
            revision=options.revision or 0,
            options=options,
        ),
        days=covered or list(digests),
        pixels={"passed": cells, IMPOSSIBLE: impossible} if impossible else {},
        source_cells=file.source_cells,
        digests=digests,
        is_bare_date=source.is_bare_date,
    )


def _inspect_day(file: RegriddedFile, day: date) -> tuple[str, int, str | None]:
    """Gives the day's checksum, its measured cells, and the quantity that they look like."""
    from pipeline.read.gaps import likely_quantity  # noqa: PLC0415

    no2 = file.read(day).no2
    values = no2[np.isfinite(no2)]
    likely = None if file.source.quantity else likely_quantity(values)
    return hashlib.sha256(no2).hexdigest()[:16], values.size, likely


def _check_quantity(stated: str | None, wanted: str) -> None:
    if stated not in (None, wanted):
        advice = f"; it needs a home with quantity = {stated!r}" * (stated in get_args(Quantity))
        raise BadInputError(f"it holds the {stated} column, and this home the {wanted} one{advice}")


def _check_likely_quantity(days_like: Counter[str | None], wanted: str) -> None:
    """`days_like` counts the days whose values look like each quantity."""
    other = next(each for each in get_args(Quantity) if each != wanted)
    if days_like[other] > max(days_like[wanted], days_like.total() / 4):
        raise BadInputError(
            f"it does not say which column it holds, and its cleanest cells look like the {other} "
            f"one, which needs a home with quantity = {other!r}. Only if its maker says that it is "
            f"the {wanted} column, pass --quantity {wanted}"
        )
