"""Reads a file once through, keeps it, and queues the days that it bears on; or refuses it."""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from pipeline.archive import GRIDDED, Archive, Entry, Input
from pipeline.database import catalogue
from pipeline.errors import BadInputError
from pipeline.files import checksum
from pipeline.home import Home
from pipeline.regrid.cells import RegriddedFile
from pipeline.sources import labels
from pipeline.sources.discovery import is_zip, unzip
from pipeline.sources.formats import Format, detect, open_gridded, refusing_damage
from pipeline.sources.gome2 import read_granule
from pipeline.sources.options import Options
from pipeline.stores import Stores


@dataclass(frozen=True)
class Outcome:
    name: str
    state: Literal["new", "known", "refused"]
    reason: str = ""


def admit(stores: Stores, path: Path, options: Options) -> list[Outcome]:
    """One outcome for a file, or one for each data file in a zip archive."""
    outcomes = []
    if not path.is_file() or not os.access(path, os.R_OK):
        return [Outcome(_name(path), "refused", "it is not a file that this user can read")]
    if not is_zip(path):
        return [_admit_file(stores, path, options)]
    with stores.home.scratch() as scratch:
        try:
            for member in unzip(path, scratch):
                outcomes.append(_admit_file(stores, member, options))  # noqa: PERF401
        except BadInputError as error:
            outcomes.append(_refuse(stores, _name(path), checksum(path), checksum(path), error))
    return outcomes


def _admit_file(stores: Stores, path: Path, options: Options) -> Outcome:
    home, name = stores.home, _name(path)
    digest = input_id = checksum(path)
    try:
        is_granule = detect(path) is Format.GRANULE
        if not is_granule and len(dates := labels.days_in_name(name)) == 1:
            input_id += f"-{dates[0]}"
        with home.writing(), home.scratch() as scratch:
            with stores.engine.connect() as connection:
                earlier = catalogue.find(connection, input_id)
            options = Options() if is_granule else options
            if earlier is not None:
                options = options.over(earlier.options)
                if options == earlier.options and _is_intact(Archive(home).path(earlier), digest):
                    return Outcome(name, "known")
            copy = _copy(path, scratch / (earlier.name if earlier else name), digest)
            draft = Input(
                id=input_id,
                name=copy.name,
                checksum=digest,
                kind=GRIDDED,
                revision=options.revision or 0,
                options=options,
            )
            instrument, entry = (_read_granule if is_granule else _read_gridded)(home, copy, draft)
            _keep(stores, instrument, entry, copy)
    except BadInputError as error:
        return _refuse(stores, name, input_id, digest, error)
    return Outcome(name, "new")


def _read_granule(home: Home, path: Path, draft: Input) -> tuple[str, Entry]:
    with refusing_damage():
        granule = read_granule(path, home.settings.screening)
    # Rejected pixels count too: they can displace the pixels of a worse product.
    days = np.unique(granule.footprints.touching(home.grid).day).tolist()
    facts = {"kind": granule.kind, "revision": granule.revision, "satellite": granule.satellite}
    entry = Entry(input=draft.model_copy(update=facts), days=days, pixels=granule.counts)
    return granule.instrument, entry


def _read_gridded(home: Home, path: Path, draft: Input) -> tuple[str, Entry]:
    quantity = home.settings.quantity
    with open_gridded(path, draft.options, quantity) as source:
        instrument = labels.settle_instrument(source.instrument, draft.options.instrument)
        if source.quantity not in (None, quantity):
            raise BadInputError(
                f"it holds the {source.quantity} column, and this home the {quantity} one; "
                f"use a separate home with NO2FILL_QUANTITY={source.quantity}"
            )
        source.check_days()
        file = RegriddedFile(source, home.grid)
        days = [day for day in file.steps_by_day if np.isfinite(file.read(day).no2).any()]
    return instrument, Entry(input=draft, days=days)


def _keep(stores: Stores, instrument: str, entry: Entry, copy: Path) -> None:
    contents = stores.home.accept_instrument(instrument)
    Archive(stores.home).keep(entry, copy)
    with stores.engine.begin() as connection:
        catalogue.record_contents(connection, contents)
        catalogue.register(connection, entry)


def _refuse(stores: Stores, name: str, input_id: str, digest: str, error: BadInputError) -> Outcome:
    reason = _printable(str(error))
    with stores.engine.begin() as connection:
        catalogue.refuse(connection, input_id, name, digest, reason)
    return Outcome(name, "refused", reason)


def _copy(path: Path, target: Path, digest: str) -> Path:
    shutil.copyfile(path, target)
    if checksum(target) != digest:
        raise BadInputError("it changed while it was being read; ingest it once it is complete")
    return target


def _is_intact(kept: Path, digest: str) -> bool:
    return kept.exists() and checksum(kept) == digest


def _name(path: Path) -> str:
    return _printable(path.name)


def _printable(text: str) -> str:
    """Names and headers can hold bytes that a database or a terminal would not take as text."""
    return "".join(character if character.isprintable() else "?" for character in text)
