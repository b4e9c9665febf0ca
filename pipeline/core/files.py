"""Files on disk and in buckets: writes that a crash cannot leave half done, and checks."""

import hashlib
import os
import secrets
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pipeline.core.errors import MAKE_ROOM, NO_ROOM, DiskFullError, StorageError

# A listing that was cached would miss what other processes write.
UNCACHED = {"use_listings_cache": False}

ZIP_FAILURES = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError)
_DRIVERS = ("aiobotocore", "aiohttp", "botocore")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a name to write to; it takes the place of `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{secrets.token_hex(8)}.partial{path.suffix}")
    try:
        yield partial
        move(partial, path)
    except (OSError, RuntimeError) as error:
        if cause := _lack_of_room(error, partial):
            raise DiskFullError(f"cannot write {path}: {cause}; {MAKE_ROOM}") from None
        raise
    finally:
        partial.unlink(missing_ok=True)


def _lack_of_room(error: Exception, partial: Path) -> str | None:
    """HDF5 hides why a write failed, so this tries one more."""
    if getattr(error, "errno", None) not in NO_ROOM:
        try:
            with partial.open("ab") as file:
                file.write(bytes(2**20))
        except OSError as second:
            error = second
    return error.strerror if isinstance(error, OSError) and error.errno in NO_ROOM else None


def move(source: Path, target: Path) -> None:
    """Renames within one file system, and returns once the change is flushed to disk."""
    target.parent.mkdir(parents=True, exist_ok=True)
    _flush(source)
    source.replace(target)
    _flush(target.parent)


def write_text(path: Path, text: str, mode: int = 0o666) -> None:
    with replacing(path) as partial:
        partial.touch(mode)
        partial.write_text(text, "utf-8")


def checksum(path: Path, algorithm: str = "sha256") -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, algorithm).hexdigest()


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def is_remote(url: str) -> bool:
    return "://" in url


@contextmanager
def storage_errors(url: str) -> Iterator[None]:
    """Turns failures of remote storage into `StorageError`, but not missing or damaged files."""
    try:
        yield
    except FileNotFoundError:
        raise
    except Exception as error:
        is_drivers = type(error).__module__.startswith(_DRIVERS)
        if is_remote(url) and (is_drivers or isinstance(error, OSError | ImportError)):
            raise StorageError(f"cannot use {url}: {error}") from None
        raise


@contextmanager
def remote_files(url: str) -> Iterator[Any]:
    import fsspec  # noqa: PLC0415

    with storage_errors(url):
        yield fsspec.url_to_fs(url, **UNCACHED)[0]


def is_whole_zip(path: Path) -> bool:
    """An archive is whole if every member matches its checksum."""
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.testzip() is None
    except ZIP_FAILURES:
        return False
