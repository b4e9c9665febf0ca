"""Writes that a crash cannot leave half done, and errors that name remote storage."""

import hashlib
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import Any

from pipeline.core.errors import StorageError

# A listing that was cached would miss what other processes write.
UNCACHED = {"use_listings_cache": False}

_DRIVERS = ("aiobotocore", "aiohttp", "botocore")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a name to write to; it takes the place of `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{secrets.token_hex(8)}.partial{path.suffix}")
    try:
        yield partial
        move(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def move(source: Path, target: Path) -> None:
    """Rename within one file system, and return once the disk has it."""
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
def reaching(url: str) -> Iterator[None]:
    """Names the storage that failed. A missing file and damaged content stay what they are."""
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

    with reaching(url):
        yield fsspec.url_to_fs(url, **UNCACHED)[0]


@dataclass(frozen=True)
class DiskFolder:
    path: Path

    def __str__(self) -> str:
        return str(self.path)

    def read(self, name: str) -> bytes:
        return (self.path / name).read_bytes()

    def read_all(self, pattern: str) -> Iterator[tuple[str, bytes]]:
        for path in sorted(self.path.glob(pattern)):
            yield str(path.relative_to(self.path)), path.read_bytes()

    def on_disk(self, name: str) -> Path:
        (self.path / name).stat()
        return self.path / name

    def write(self, name: str, text: str) -> None:
        write_text(self.path / name, text)

    def take(self, source: Path, name: str) -> None:
        move(source, self.path / name)


@dataclass(frozen=True)
class BucketFolder:
    url: str

    def __str__(self) -> str:
        return self.url

    def read(self, name: str) -> bytes:
        with remote_files(self.url) as files:
            return bytes(files.cat_file(f"{self.url}/{name}"))

    def read_all(self, pattern: str) -> Iterator[tuple[str, bytes]]:
        with remote_files(self.url) as files:
            paths = sorted(files.glob(f"{self.url}/{pattern}"))
            contents = files.cat(paths) if paths else {}
        depth = len(PurePosixPath(pattern).parts)
        return (("/".join(x.split("/")[-depth:]), contents[x]) for x in paths)

    def on_disk(self, name: str) -> Path:
        """A copy that lasts for the next few calls."""
        with remote_files(self.url) as files:
            path = f"{self.url}/{name}"
            folder = _fetched(files, path, files.info(path)["ETag"])
        return Path(folder.name, PurePosixPath(name).name)

    def write(self, name: str, text: str) -> None:
        with remote_files(self.url) as files:
            files.pipe_file(f"{self.url}/{name}", text.encode())

    def take(self, source: Path, name: str) -> None:
        with remote_files(self.url) as files:
            files.put_file(str(source), f"{self.url}/{name}")
        source.unlink()


# A gridded file of many years is read again for each batch of days.
@lru_cache(maxsize=8)
def _fetched(files: Any, path: str, _version: str) -> TemporaryDirectory[str]:
    folder = TemporaryDirectory(prefix="no2fill-")
    files.get_file(path, f"{folder.name}/{PurePosixPath(path).name}")
    return folder
