"""The home's own copy of every accepted input, with all that is needed to read it again."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import dataclass
from datetime import date
from functools import cached_property, lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any, Literal, cast

from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, ValidationError, field_validator

from pipeline.core.errors import BadInputError, HomeError
from pipeline.core.files import UNCACHED, checksum, move, storage_errors, write_text
from pipeline.home.folder import FORMAT, Home

# These are versions of the rules for reading a file. A home reads each input by the version that
# accepted it, so that `rebuild` gives the same maps. In the first version, every zero is a
# measurement, and a GeoTIFF's name gives its day.
FIRST_RULES, CURRENT_RULES = 1, 2

GRIDDED = "gridded"

_READS_AT_ONCE = 16
_OWNER = "owner.json"
_KINDS_WORST_FIRST = (GRIDDED, "near-real-time", "offline")


class Options(BaseModel):
    model_config = ConfigDict(frozen=True)

    units: str | None = None
    scale: Annotated[FiniteFloat, Field(gt=0)] | None = None
    nodata: FiniteFloat | Literal["none"] | None = None
    instrument: str | None = None
    variable: str | None = None
    revision: int | None = None
    rules: int = CURRENT_RULES

    def with_defaults_from(self, earlier: Options) -> Options:
        return earlier.model_copy(update=self.model_dump(exclude_none=True))


class Input(BaseModel):
    model_config = ConfigDict(frozen=True)

    # The id is the checksum, followed for a gridded file by the date in its name, if it has one.
    id: str
    name: str
    kind: str
    revision: int
    satellite: str | None = None
    options: Options = Options()

    @field_validator("options", mode="before")
    @classmethod
    def _first_rules_unless_stated(cls, stored: object) -> object:
        return {"rules": FIRST_RULES} | stored if isinstance(stored, dict) else stored

    @property
    def precedence(self) -> tuple[int, int, str]:
        return _KINDS_WORST_FIRST.index(self.kind), self.revision, self.id


class Entry(BaseModel):
    """An entry describes an input and what was found on reading it."""

    input: Input
    days: list[date]
    pixels: dict[str, int] = Field(default_factory=dict)
    # How many rows and columns apart two cells of the grid can share a cell of this input.
    source_cells: tuple[int, int] = (0, 0)


class _Owner(BaseModel):
    home: str
    format: int


def options_kept_beside(path: Path, input_id: str) -> Options:
    """Finds the options of a file that comes from another home's `inputs/`."""
    record = path.parent.parent / f"{input_id}.json"
    if path.parent.name != input_id or not record.exists():
        return Options()
    try:
        return Entry.model_validate_json(record.read_bytes()).input.options
    except ValidationError:
        raise BadInputError(f"{record.name}, which holds its options, is damaged") from None


@dataclass(frozen=True)
class KeptInputs:
    """Each input has an entry in `XX/ID.json`, and its file in the folder `XX/ID/`."""

    home: Home

    @cached_property
    def folder(self) -> Path:
        if (url := self.home.settings.inputs_url) is None:
            return self.home.path / "inputs"
        from upath import UPath  # noqa: PLC0415

        with self._storage_errors():
            return cast("Path", UPath(url.rstrip("/"), protocol="s3", **UNCACHED))

    def place(self, kept: Input) -> Path:
        return self.folder / kept.id[:2] / kept.id / kept.name

    def on_disk(self, kept: Input) -> Path:
        """An input in a bucket is downloaded, and the last eight downloads are cached."""
        path: Any = self.place(kept)
        try:
            with self._storage_errors():
                status = path.stat()
                if self.home.settings.inputs_url:
                    return Path(_fetched(path, status.as_info()["ETag"]).name, kept.name)
        except FileNotFoundError:
            raise BadInputError("it is missing") from None
        return cast("Path", path)

    def is_intact(self, kept: Input) -> bool:
        try:
            return kept.id.startswith(checksum(self.on_disk(kept)))
        except BadInputError:
            return False

    def ids(self) -> set[str]:
        with self._storage_errors():
            return {path.stem for path in self.folder.glob("*/[!.]*.json")}

    def entries(self, ids: Iterable[str] | None = None) -> list[Entry]:
        """Reads the entries with these ids, or all of them."""
        with ThreadPoolExecutor(_READS_AT_ONCE if self.home.settings.inputs_url else 1) as threads:
            return list(threads.map(self._read, sorted(self.ids() if ids is None else ids)))

    def find(self, input_id: str) -> Entry | None:
        """A damaged entry counts as none, so that ingesting its file again repairs it."""
        try:
            return self._read(input_id)
        except FileNotFoundError, HomeError:
            return None

    def keep(self, entry: Entry, copy: Path) -> None:
        """Moves the file in, and then writes the entry that makes it an input of the home."""
        target: Any = self.place(entry.input)
        with self._storage_errors():
            if self.home.settings.inputs_url:
                target.fs.put_file(str(copy), target.path)
            else:
                move(copy, target)
        self.record(entry)

    def record(self, entry: Entry) -> None:
        self._write(self._entry_file(entry.input.id), entry)

    def keep_refused(self, download: Path) -> None:
        """Keeps a refused download, which the source may drop before anyone has looked into it."""
        move(download, self.home.path / "refused" / checksum(download) / download.name)

    def check_owner(self) -> bool:
        """Refuses a bucket's folder that is another home's, and says whether it is claimed yet."""
        if self.home.settings.inputs_url is None:
            return True
        try:
            with self._storage_errors():
                owner = _Owner.model_validate_json((self.folder / _OWNER).read_bytes())
        except FileNotFoundError:
            return False
        except ValidationError:
            raise HomeError(f"{self.folder}/{_OWNER} is damaged; delete it to claim it") from None
        if owner.home != self.home.id:
            raise HomeError(f"{self.folder} belongs to another home; give this one its own")
        if owner.format > FORMAT:
            raise HomeError(f"{self.folder} was written by a newer no2fill; upgrade to open it")
        return True

    def claim(self) -> None:
        if not self.check_owner():
            self._write(self.folder / _OWNER, _Owner(home=self.home.id, format=FORMAT))

    def _entry_file(self, input_id: str) -> Path:
        return self.folder / input_id[:2] / f"{input_id}.json"

    def _read(self, input_id: str) -> Entry:
        try:
            with self._storage_errors():
                return Entry.model_validate_json(self._entry_file(input_id).read_bytes())
        except ValidationError:
            raise HomeError(
                f"{self._entry_file(input_id)} is damaged; restore it, or delete it and ingest the "
                "folder beside it with the options that it had"
            ) from None

    def _write(self, path: Path, content: BaseModel) -> None:
        with self._storage_errors():
            # A bucket replaces an object atomically, while a disk needs a temporary file.
            if self.home.settings.inputs_url:
                path.write_text(content.model_dump_json(), "utf-8")
            else:
                write_text(path, content.model_dump_json())

    def _storage_errors(self) -> AbstractContextManager[None]:
        return storage_errors(self.home.settings.inputs_url or "")


# A gridded file of many years is read again for each batch of days.
@lru_cache(maxsize=8)
def _fetched(path: Any, _version: str) -> TemporaryDirectory[str]:
    folder = TemporaryDirectory(prefix="no2fill-")
    path.fs.get_file(path.path, f"{folder.name}/{path.name}")
    return folder
