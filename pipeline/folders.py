"""Files by their relative names, on this machine's disk or in a bucket."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import Any

from pipeline.errors import No2fillError, StorageError
from pipeline.files import move, write_text


@contextmanager
def reaching(url: str) -> Iterator[None]:
    """Each driver of remote storage has errors of its own. A missing file stays what it is."""
    try:
        yield
    except (No2fillError, FileNotFoundError):
        raise
    except Exception as error:
        if "://" not in url:
            raise
        raise StorageError(f"cannot use {url}: {error}") from None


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
        with self._files() as files:
            return bytes(files.cat_file(f"{self.url}/{name}"))

    def read_all(self, pattern: str) -> Iterator[tuple[str, bytes]]:
        with self._files() as files:
            paths = sorted(files.glob(f"{self.url}/{pattern}"))
            contents = files.cat(paths) if paths else {}
        depth = len(PurePosixPath(pattern).parts)
        return (("/".join(x.split("/")[-depth:]), contents[x]) for x in paths)

    def on_disk(self, name: str) -> Path:
        """A copy that lasts for the next few calls."""
        with self._files() as files:
            path = f"{self.url}/{name}"
            folder = _fetched(files, path, files.info(path)["ETag"])
        return Path(folder.name, PurePosixPath(name).name)

    def write(self, name: str, text: str) -> None:
        with self._files() as files:
            files.pipe_file(f"{self.url}/{name}", text.encode())

    def take(self, source: Path, name: str) -> None:
        with self._files() as files:
            files.put_file(str(source), f"{self.url}/{name}")
        source.unlink()

    @contextmanager
    def _files(self) -> Iterator[Any]:
        import fsspec  # noqa: PLC0415

        with reaching(self.url):
            yield fsspec.url_to_fs(self.url, use_listings_cache=False)[0]


# A gridded file of many years is read again for each batch of days.
@lru_cache(maxsize=8)
def _fetched(files: Any, path: str, _version: str) -> TemporaryDirectory[str]:
    folder = TemporaryDirectory(prefix="no2fill-")
    files.get_file(path, f"{folder.name}/{PurePosixPath(path).name}")
    return folder
