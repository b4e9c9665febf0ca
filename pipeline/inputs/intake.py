"""Checks new files and keeps a copy of each. It runs in helpers whose parent is `writing`."""

import os
import resource
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock

from pipeline.errors import BadInputError
from pipeline.files import checksum
from pipeline.helpers import reading
from pipeline.home import Home
from pipeline.inputs.archive import Archive, Entry, options_kept_beside
from pipeline.inputs.inspection import inspect_granule, inspect_gridded
from pipeline.sources import labels
from pipeline.sources.discovery import is_zip, unzip
from pipeline.sources.formats import Format, detect, refusing_damage
from pipeline.sources.options import Options

LARGEST_MEMORY_BYTES = 2**32
# Holds the checksum of the file that a library is reading.
BEING_READ = ".being-read"

# Far longer than any sound file needs. A damaged one can send HDF5 round in circles.
_SECONDS_PER_BYTE = 1e-5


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
        name, archive = _printable(path.name), Archive(self.home)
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
            with reading(self.least_seconds + _SECONDS_PER_BYTE * path.stat().st_size):
                yield
        finally:
            mark.unlink()


def _is_granule(path: Path) -> bool:
    found = detect(path)
    if found is Format.GEOTIFF:
        from pipeline.sources.geotiff import refuse_needed_sidecars  # noqa: PLC0415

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
