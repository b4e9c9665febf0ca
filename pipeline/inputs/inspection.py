"""Reads a new file once through, to learn its instrument and days, or why it cannot be used."""

from pathlib import Path

import numpy as np

from pipeline import days
from pipeline.errors import BadInputError
from pipeline.helpers import renew_reading
from pipeline.home import Home
from pipeline.inputs.archive import GRIDDED, Entry, Input
from pipeline.sources import labels
from pipeline.sources.formats import refusing_damage
from pipeline.sources.gome2 import read_granule
from pipeline.sources.options import Options


def inspect_granule(home: Home, path: Path, input_id: str) -> tuple[str, Entry]:
    with refusing_damage():
        granule = read_granule(path, home.settings.screening)
    # Rejected pixels count too: they can displace the pixels of a worse product.
    near = granule.footprints.reaching(home.grid).any(0)
    reached = np.unique(granule.footprints.day[near]).tolist()
    kept = Input(
        id=input_id,
        name=path.name,
        kind=granule.kind,
        revision=granule.revision,
        satellite=granule.satellite,
    )
    return granule.instrument, Entry(input=kept, days=reached, pixels=granule.counts)


def inspect_gridded(home: Home, path: Path, input_id: str, options: Options) -> tuple[str, Entry]:
    # These take a second to import, which a home of granules never pays.
    from pipeline.regrid.cells import RegriddedFile  # noqa: PLC0415
    from pipeline.sources.opening import open_gridded  # noqa: PLC0415

    quantity = home.settings.quantity
    with open_gridded(path, options, quantity) as source:
        instrument = labels.settle_instrument(source.instrument, options.instrument)
        if source.quantity not in (None, quantity):
            raise BadInputError(
                f"it holds the {source.quantity} column, and this home the {quantity} one; "
                "a home's `quantity` setting can be 'tropospheric' or 'total'"
            )
        file = RegriddedFile(source, home.grid)
        measured = []
        for day in file.steps_by_day:
            renew_reading()
            measured += [day] if np.isfinite(file.read(day).no2).any() else []
    for day in measured:
        if not days.ORIGIN <= day <= days.now().date() + days.ONE_DAY:
            raise BadInputError(f"its day {day} is not between {days.ORIGIN} and today")
    kept = Input(
        id=input_id, name=path.name, kind=GRIDDED, revision=options.revision or 0, options=options
    )
    return instrument, Entry(input=kept, days=measured)
