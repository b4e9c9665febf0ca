"""Reads a new file once through, to learn its instrument and days, or why it cannot be used."""

import os
import resource
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from filelock import FileLock

from pipeline.core import days
from pipeline.core.errors import BadInputError
from pipeline.core.files import checksum
from pipeline.core.workers import processor_limit, renew_processor_limit
from pipeline.home.folder import Home
from pipeline.home.inputs import GRIDDED, Entry, Input, KeptInputs, Options, options_kept_beside
from pipeline.read import labels
from pipeline.read.formats import Format, detect, is_zip, refusing_damage, unzip
from pipeline.read.gome2 import read_granule

LARGEST_MEMORY_BYTES = 2**32
# Holds the checksum of the file that a library is reading.
BEING_READ = ".being-read"

# Far longer than any sound file needs. A damaged one can send HDF5 round in circles.
_SECONDS_PER_BYTE = 1e-5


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
    from pipeline.read.opening import open_gridded  # noqa: PLC0415
    from pipeline.regrid.cells import RegriddedFile  # noqa: PLC0415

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
            renew_processor_limit()
            measured += [day] if np.isfinite(file.read(day).no2).any() else []
    for day in measured:
        if not days.ORIGIN <= day <= days.now().date() + days.ONE_DAY:
            raise BadInputError(f"its day {day} is not between {days.ORIGIN} and today")
    kept = Input(
        id=input_id, name=path.name, kind=GRIDDED, revision=options.revision or 0, options=options
    )
    return instrument, Entry(input=kept, days=measured)


@dataclass(frozen=True)
class Kept:
    name: str
    entry: Entry
    was_kept_before: bool


@dataclass(frozen=True)
class Refused:
    """A file that cannot even be opened has no id."""

    name: str
    id: str | None
    reason: str

    @classmethod
    def of(cls, path: Path, input_id: str | None, reason: object) -> Refused:
        return cls(_printable(path.name), input_id, _printable(str(reason)))


@dataclass(frozen=True)
class Intake:
    home: Home
    options: Options
    scratch: Path
    # Reasons for refusal, by checksum.
    blamed: Mapping[str, str] = field(default_factory=dict)
    least_seconds: float = 60

    def take(self, paths: Sequence[Path], folder: Path) -> list[list[Kept | Refused]]:
        """One result for a file, or one for each data file in a zip archive."""
        (folder / "copy").mkdir()
        with _memory_capped():
            return [list(self._take(path, folder)) for path in paths]

    def _take(self, path: Path, folder: Path) -> Iterator[Kept | Refused]:
        if not path.is_file() or not os.access(path, os.R_OK):
            yield Refused.of(path, None, "it is not a readable file")
        elif not is_zip(path):
            yield self._take_file(path, folder)
        else:
            try:
                with TemporaryDirectory(dir=folder) as unpacked:
                    yield from (self._take_file(x, folder) for x in unzip(path, Path(unpacked)))
            except BadInputError as error:
                yield Refused.of(path, checksum(path), error)

    def _take_file(self, path: Path, folder: Path) -> Kept | Refused:
        name, archive = _printable(path.name), KeptInputs(self.home)
        digest = input_id = checksum(path)
        try:
            with self._reading(path, digest, folder):
                is_granule = _is_granule(path)
            if not is_granule and len(dates := labels.days_in_name(name)) == 1:
                input_id += f"-{dates[0]}"
            options = self.options.over(options_kept_beside(path, input_id))
            # Another helper may have the same content under another name.
            with FileLock(self.scratch / input_id):
                if earlier := archive.find(input_id):
                    kept = earlier.input
                    options = kept.options if is_granule else options.over(kept.options)
                    if options == kept.options and archive.is_intact(kept):
                        return Kept(name, earlier, was_kept_before=True)
                kept_name = earlier.input.name if earlier else name
                with _copied(path, folder / "copy" / kept_name, digest) as x:
                    with self._reading(x, digest, folder):
                        instrument, entry = self._inspect(x, input_id, is_granule, options)
                    self.home.accept_instrument(instrument)
                    archive.keep(entry, x)
        except BadInputError as error:
            return Refused.of(path, input_id, str(error).replace(f"{folder}/copy/", ""))
        return Kept(name, entry, was_kept_before=False)

    def _inspect(
        self, path: Path, input_id: str, is_granule: bool, options: Options
    ) -> tuple[str, Entry]:
        if is_granule:
            return inspect_granule(self.home, path, input_id)
        return inspect_gridded(self.home, path, input_id, options)

    @contextmanager
    def _reading(self, path: Path, digest: str, folder: Path) -> Iterator[None]:
        if digest in self.blamed:
            raise BadInputError(self.blamed[digest])
        (mark := folder / BEING_READ).write_text(digest)
        try:
            with processor_limit(self.least_seconds + _SECONDS_PER_BYTE * path.stat().st_size):
                yield
        finally:
            mark.unlink()


def _is_granule(path: Path) -> bool:
    found = detect(path)
    if found is Format.GEOTIFF:
        from pipeline.read.geotiff import refuse_needed_sidecars  # noqa: PLC0415

        with refusing_damage():
            refuse_needed_sidecars(path)
    return found is Format.GRANULE


@contextmanager
def _copied(path: Path, copy: Path, digest: str) -> Iterator[Path]:
    """The copy is what gets read, so that the home keeps just what it checked."""
    try:
        if checksum(shutil.copyfile(path, copy)) != digest:
            raise BadInputError("it changed while it was read; ingest it once it is complete")
        yield copy
    finally:
        copy.unlink(missing_ok=True)


@contextmanager
def _memory_capped() -> Iterator[None]:
    """A small file can declare arrays or chunks of any size, and libraries believe it."""
    soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
    if not 0 <= soft <= LARGEST_MEMORY_BYTES:
        resource.setrlimit(resource.RLIMIT_DATA, (LARGEST_MEMORY_BYTES, hard))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, (soft, hard))


def _printable(text: str) -> str:
    """Names and headers can hold bytes that a database or a terminal would not take as text."""
    return "".join(character if character.isprintable() else "?" for character in text)
