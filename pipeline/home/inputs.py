"""The home's own copy of every accepted input, with all that is needed to read it again."""

import hashlib
import shutil
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from datetime import date, datetime
from functools import cached_property, lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any, Literal, cast

from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, ValidationError, field_validator

from pipeline.core import units
from pipeline.core.errors import BadInputError, HomeError
from pipeline.core.files import UNCACHED, checksum, move, replacing, storage_errors, write_text
from pipeline.core.settings import Quantity
from pipeline.home.folder import FORMAT, Home

# These are versions of the rules for reading a file. A home reads each input by the version that
# accepted it, so that `rebuild` gives the same maps. In the first version, every zero is a
# measurement, a map with no time axis is dated by its name, bounds and quality flags are not read,
# `--units` overrides any unit that was not known, and a file fills the gaps of a better one.
FIRST_RULES, CURRENT_RULES = 1, 2

GRIDDED = "gridded"

_READS_AT_ONCE = 16
_OWNER = "owner.json"
_REMOVED = ".removed"
_KINDS_WORST_FIRST = (GRIDDED, "near-real-time", "offline", "reprocessed")


class Options(BaseModel):
    model_config = ConfigDict(frozen=True)

    units: str | None = None
    scale: Annotated[FiniteFloat, Field(gt=0)] | None = None
    nodata: FiniteFloat | Literal["none"] | None = None
    instrument: str | None = None
    variable: str | None = None
    quantity: Quantity | None = None
    revision: int | None = None
    rules: int = CURRENT_RULES

    @property
    def has_first_rules(self) -> bool:
        return self.rules == FIRST_RULES

    def factor(self, stated_unit: str | None) -> float:
        """Gives the factor from a file's values to molecules/cm2."""
        is_overridden = self.has_first_rules and self.units
        return units.settle(None if is_overridden else stated_unit, self.units)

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
    # These two are known for an instrument whose near-real-time granules are replaced by orbit.
    orbit: int | None = None
    processor: str | None = None
    # If the home keeps only a crop of the file, these describe the file and the crop.
    original_checksum: str | None = None
    crop_checksum: str | None = None
    options: Options = Options()

    @field_validator("options", mode="before")
    @classmethod
    def _first_rules_unless_stated(cls, stored: object) -> object:
        return {"rules": FIRST_RULES} | stored if isinstance(stored, dict) else stored

    @property
    def short_id(self) -> str:
        return short_id(self.id)

    @property
    def precedence(self) -> tuple[int, int, str]:
        return _KINDS_WORST_FIRST.index(self.kind), self.revision, self.id


class Original(BaseModel):
    """This is the file that a crop was cut from. A bucket gives an ETag in place of a SHA-256."""

    model_config = ConfigDict(frozen=True)

    name: str
    checksum: str = Field(pattern=r"^(sha256:[0-9a-f]{64}|etag:[ -~]*)$")

    @classmethod
    def of_file(cls, name: str, sha256: str) -> Original:
        return cls(name=name, checksum=f"sha256:{sha256}")

    @property
    def input_id(self) -> str:
        algorithm, _, digest = self.checksum.partition(":")
        named = f"{self.name} {self.checksum}".encode()
        return digest if algorithm == "sha256" else hashlib.sha256(named).hexdigest()


@dataclass(frozen=True)
class Provenance:
    """Names the satellites and the processor versions whose granules gave a day's measurements."""

    satellites: tuple[str, ...] = ()
    processors: tuple[str, ...] = ()
    # This is the measurements' mean time. A change to it alone is no revision of the map.
    overpass_time: datetime | None = field(default=None, compare=False)


class Entry(BaseModel):
    """An entry describes an input and what was found on reading it."""

    input: Input
    days: list[date]
    pixels: dict[str, int] = Field(default_factory=dict)
    # How many rows and columns apart two cells of the grid can share a cell of this input.
    source_cells: tuple[int, int] = (0, 0)
    # A gridded file has a checksum of the values of each day that it measured.
    digests: dict[date, str] = Field(default_factory=dict)
    # Nothing in the file says that its one map is of a day, and not a longer mean.
    is_bare_date: bool = False


class _Owner(BaseModel):
    home: str
    format: int


def short_id(input_id: str) -> str:
    """This names an input in lists and messages."""
    return input_id[:12] + input_id[64:]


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
    """Each input has an entry in `XX/ID.json`, and its file in the folder `XX/ID/`.

    Removed inputs have `.removed` in place of `XX`. Being hidden, it is skipped by `ingest`.
    """

    home: Home
    are_removed: bool = False

    @property
    def removed(self) -> KeptInputs:
        return KeptInputs(self.home, are_removed=True)

    @cached_property
    def folder(self) -> Path:
        if (url := self.home.settings.inputs_url) is None:
            return self.home.path / "inputs"
        from upath import UPath  # noqa: PLC0415

        with self._storage_errors():
            return cast("Path", UPath(url.rstrip("/"), protocol="s3", **UNCACHED))

    def place(self, kept: Input) -> Path:
        return self.folder.joinpath(self._subfolder(kept.id), kept.id, kept.name)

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
            return (kept.crop_checksum or kept.id).startswith(checksum(self.on_disk(kept)))
        except BadInputError:
            return False

    def ids(self) -> set[str]:
        with self._storage_errors():
            found = self.folder.glob(f"{_REMOVED if self.are_removed else '??'}/[!.]*.json")
            return {path.stem for path in found}

    def entries(self, ids: Iterable[str] | None = None) -> list[Entry]:
        """Reads the entries with these ids, or all of them."""
        with ThreadPoolExecutor(_READS_AT_ONCE if self.home.settings.inputs_url else 1) as threads:
            return list(threads.map(self._read, sorted(self.ids() if ids is None else ids)))

    def has_granule(self) -> bool:
        entries = (self.find(each) for each in self.ids() if "-" not in each)
        return any(each and each.input.kind != GRIDDED for each in entries)

    def named(self, names: Iterable[str]) -> list[Entry]:
        """Finds the input that each file's path, name or start of an id stands for."""
        entries, found = self.entries(), {}
        by_key: dict[str, list[Entry]] = {}
        for entry in entries:
            kept = entry.input
            for key in {
                kept.name,
                kept.id,
                kept.short_id,
                kept.crop_checksum or kept.id.partition("-")[0],
            }:
                by_key.setdefault(key, []).append(entry)
        for name in names:
            path = Path(name)
            same_file = by_key.get(checksum(path), []) if path.is_file() else []
            same_name = by_key.get(name if name in by_key else path.name, [])
            matches = [x for x in same_file if x in same_name] or same_file or same_name
            if len(matches) != 1:
                ids = ", ".join(each.input.short_id for each in matches)
                raise HomeError(
                    f"nothing was removed: {name} stands for several inputs; give one id of {ids}"
                    if matches
                    else f"nothing was removed: `no2fill inputs list` has no accepted input {name}"
                )
            found[matches[0].input.id] = matches[0]
        return list(found.values())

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
        if earlier := self.removed.find(entry.input.id):
            self.removed._discard(earlier.input)

    def set_aside(self, entry: Entry) -> None:
        """Removes an input. Its copy is made first, so that no crash can lose the file."""
        source, target = self.place(entry.input), self.removed.place(entry.input)
        with self._storage_errors(), suppress(FileNotFoundError):
            if self.home.settings.inputs_url:
                cast("Any", source).fs.cp_file(str(source), str(target))
            else:
                with replacing(target) as partial:
                    shutil.copyfile(source, partial)
        self.removed.record(entry)
        self._discard(entry.input)

    def _discard(self, kept: Input) -> None:
        with self._storage_errors():
            self._entry_file(kept.id).unlink()
            self.place(kept).unlink(missing_ok=True)
            if not self.home.settings.inputs_url:
                shutil.rmtree(self.place(kept).parent, ignore_errors=True)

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
        return self.folder.joinpath(self._subfolder(input_id), f"{input_id}.json")

    def _subfolder(self, input_id: str) -> str:
        return _REMOVED if self.are_removed else input_id[:2]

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
