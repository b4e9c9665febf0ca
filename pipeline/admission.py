"""Keeps each new file and queues the days that it bears on, or refuses it."""

import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

from sqlalchemy import Connection

from pipeline.archive import Archive, options_kept_beside
from pipeline.database import catalogue
from pipeline.errors import BadInputError
from pipeline.files import checksum
from pipeline.home import Home
from pipeline.inspection import inspect_granule, inspect_gridded
from pipeline.sources import labels
from pipeline.sources.discovery import is_zip, unzip
from pipeline.sources.formats import Format, detect, refusing_damage
from pipeline.sources.geotiff import has_sidecars, refuse_needed_sidecars
from pipeline.sources.options import Options
from pipeline.stores import Stores


@dataclass(frozen=True)
class Outcome:
    name: str
    state: Literal["new", "known", "refused"]
    reason: str = ""
    reaches_grid: bool = True
    # Another gridded file of the same revision has some of its days.
    tied: bool = False
    pixels: Mapping[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Intake:
    home: Home
    connection: Connection
    scratch: Path

    def admit(self, path: Path, options: Options) -> list[Outcome]:
        """One outcome for a file, or one for each data file in a zip archive."""
        if not path.is_file() or not os.access(path, os.R_OK):
            return [Outcome(_printable(path.name), "refused", "it is not a readable file")]
        if not is_zip(path):
            return [self._admit_file(path, options)]
        outcomes = []
        try:
            with TemporaryDirectory(dir=self.scratch) as folder:
                for member in unzip(path, Path(folder)):
                    outcomes.append(self._admit_file(member, options))  # noqa: PERF401
        except BadInputError as error:
            outcomes.append(self._refuse(path, checksum(path), error))
        return outcomes

    def _admit_file(self, path: Path, options: Options) -> Outcome:
        name, archive = _printable(path.name), Archive(self.home)
        digest = input_id = checksum(path)
        try:
            found = detect(path)
            is_granule = found is Format.GRANULE
            if found is Format.GEOTIFF and has_sidecars(path):
                with refusing_damage():
                    refuse_needed_sidecars(path)
            if not is_granule and len(dates := labels.days_in_name(name)) == 1:
                input_id += f"-{dates[0]}"
            options = options.over(options_kept_beside(path, input_id))
            if earlier := catalogue.find(self.connection, input_id):
                options = earlier.options if is_granule else options.over(earlier.options)
                if options == earlier.options and archive.is_intact(earlier):
                    return Outcome(name, "known")
            copy = self._copy(path, earlier.name if earlier else name, digest)
            instrument, entry = (
                inspect_granule(self.home, copy, input_id)
                if is_granule
                else inspect_gridded(self.home, copy, input_id, options)
            )
            self.home.accept_instrument(instrument)
        except BadInputError as error:
            return self._refuse(path, input_id, error)
        archive.keep(entry, copy)
        catalogue.register(self.connection, entry)
        tied = not is_granule and catalogue.has_equal_rival(self.connection, entry)
        return Outcome(name, "new", reaches_grid=bool(entry.days), tied=tied, pixels=entry.pixels)

    def _copy(self, path: Path, name: str, digest: str) -> Path:
        """The copy is what gets read, so that the home keeps just what it checked."""
        copy = shutil.copyfile(path, self.scratch / name)
        if checksum(copy) != digest:
            raise BadInputError("it changed while it was read; ingest it once it is complete")
        return copy

    def _refuse(self, path: Path, input_id: str, error: BadInputError) -> Outcome:
        name = _printable(path.name)
        (self.scratch / name).unlink(missing_ok=True)
        reason = _printable(str(error).replace(f"{self.scratch}/", ""))
        catalogue.refuse(self.connection, input_id, name, reason)
        return Outcome(name, "refused", reason)


@contextmanager
def open_intake(stores: Stores) -> Iterator[Intake]:
    """A batch of files is recorded in one transaction, after their copies are on disk."""
    home = stores.home
    with home.writing(), home.scratch() as scratch, stores.engine.begin() as connection:
        home.check_screening()
        yield Intake(home, connection, scratch)
        if contents := home.record.contents:
            catalogue.record_contents(connection, contents)


def _printable(text: str) -> str:
    """Names and headers can hold bytes that a database or a terminal would not take as text."""
    return "".join(character if character.isprintable() else "?" for character in text)
