"""Finds input files in folders and zip archives."""

import errno
import shutil
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath

from pipeline.errors import BadInputError

LARGEST_UNZIPPED_BYTES = 2**32

_SUFFIXES = (".hdf5", ".h5", ".nc", ".nc4", ".tif", ".tiff", ".zip")
ZIP_FAILURES = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError)


def find_files(paths: Iterable[Path]) -> list[Path]:
    """A file that is named is always tried; in a folder, only the usual suffixes are."""
    files = []
    for path in paths:
        found = sorted(_walk(path, set())) if path.is_dir() else [path]
        if not found:
            raise BadInputError(f"{path} holds no {', '.join(_SUFFIXES)} file")
        files += found
    return list(dict.fromkeys(files))


def is_zip(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) == b"PK"


def is_whole_zip(path: Path) -> bool:
    """Whether every member matches the archive's own checksum for it."""
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.testzip() is None
    except ZIP_FAILURES:
        return False


def unzip(path: Path, scratch: Path) -> Iterator[Path]:
    """Unpack the data files one at a time, under their bare names, deleting each after its turn."""
    with _refusing_bad_zip(), zipfile.ZipFile(path) as archive:
        members = [
            (member, name)
            for member in archive.infolist()
            if _is_input(name := PureWindowsPath(member.filename).name) and not member.is_dir()
        ]
        if not members:
            raise BadInputError(f"it is a zip archive with no {', '.join(_SUFFIXES)} file")
        if sum(member.file_size for member, _ in members) > LARGEST_UNZIPPED_BYTES:
            raise BadInputError(
                f"it unpacks to over {LARGEST_UNZIPPED_BYTES} bytes; unzip it first"
            )
        for member, name in members:
            with archive.open(member) as packed, (scratch / name).open("wb") as unpacked:
                shutil.copyfileobj(packed, unpacked)
            yield scratch / name
            (scratch / name).unlink()


def _walk(folder: Path, seen: set[Path]) -> Iterator[Path]:
    """Follows links to folders, each once, and fails on a folder that it cannot list."""
    seen.add(folder.resolve())
    for path in folder.iterdir():
        if not path.is_dir():
            yield from [path] if _is_input(path.name) else []
        elif not path.name.startswith(".") and path.resolve() not in seen:
            yield from _walk(path, seen)


def _is_input(name: str) -> bool:
    return not name.startswith(".") and name.lower().endswith(_SUFFIXES)


@contextmanager
def _refusing_bad_zip() -> Iterator[None]:
    try:
        yield
    except ZIP_FAILURES as error:
        # A full disk is no fault of the archive.
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise BadInputError(f"it is a damaged or locked zip archive ({error})") from error
