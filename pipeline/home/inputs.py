"""The home's own copy of every accepted input, with all that is needed to read it again."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, ValidationError, field_validator

from pipeline.core.errors import BadInputError, HomeError
from pipeline.core.files import BucketFolder, DiskFolder, checksum, move
from pipeline.home.folder import FORMAT, Home

# The rules by which a file is read. A home reads each input by those under which it accepted it,
# so that `rebuild` gives the same maps. Under the first, every zero is a measurement, and a
# GeoTIFF's name gives its day.
FIRST_RULES, CURRENT_RULES = 1, 2


GRIDDED = "gridded"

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

    def over(self, earlier: Options) -> Options:
        return earlier.model_copy(update=self.model_dump(exclude_none=True))


class Input(BaseModel):
    model_config = ConfigDict(frozen=True)

    # The checksum, and for a gridded file the date in its name, which its content may lack.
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
    """An input, and what reading it found."""

    input: Input
    days: list[date]
    pixels: dict[str, int] = Field(default_factory=dict)


class _Owner(BaseModel):
    home: str
    format: int


def options_kept_beside(path: Path, input_id: str) -> Options:
    """The options of a file that comes from another home's `inputs/`."""
    record = path.parent.parent / f"{input_id}.json"
    if path.parent.name != input_id or not record.exists():
        return Options()
    return Entry.model_validate_json(record.read_bytes()).input.options


@dataclass(frozen=True)
class KeptInputs:
    home: Home

    @property
    def folder(self) -> DiskFolder | BucketFolder:
        url = self.home.settings.inputs_url
        return BucketFolder(url.rstrip("/")) if url else DiskFolder(self.home.path / "inputs")

    def place(self, kept: Input) -> str:
        return f"{self.folder}/{_stem(kept.id)}/{kept.name}"

    def on_disk(self, kept: Input) -> Path:
        try:
            return self.folder.on_disk(f"{_stem(kept.id)}/{kept.name}")
        except FileNotFoundError:
            raise BadInputError("it is missing") from None

    def is_intact(self, kept: Input) -> bool:
        try:
            return kept.id.startswith(checksum(self.on_disk(kept)))
        except BadInputError:
            return False

    def find(self, input_id: str) -> Entry | None:
        try:
            return Entry.model_validate_json(self.folder.read(f"{_stem(input_id)}.json"))
        except FileNotFoundError, ValidationError:
            return None

    def keep(self, entry: Entry, copy: Path) -> None:
        self.folder.take(copy, f"{_stem(entry.input.id)}/{entry.input.name}")
        self.record(entry)

    def record(self, entry: Entry) -> None:
        self.folder.write(f"{_stem(entry.input.id)}.json", entry.model_dump_json())

    def keep_refused(self, download: Path) -> None:
        """The Data Store may not have it any more by the time that its refusal is understood."""
        move(download, self.home.path / "refused" / checksum(download) / download.name)

    def entries(self) -> Iterator[Entry]:
        for name, content in self.folder.read_all("*/[!.]*.json"):
            try:
                yield Entry.model_validate_json(content)
            except ValidationError:
                raise HomeError(
                    f"{self.folder}/{name} is damaged; restore it, or delete it and ingest the "
                    "folder beside it with the options that it had"
                ) from None

    def claim(self) -> None:
        """Mark a bucket's folder as this home's, unless it is another's."""
        if self.home.settings.inputs_url is None:
            return
        try:
            owner = _Owner.model_validate_json(self.folder.read(_OWNER))
        except FileNotFoundError:
            owner = _Owner(home=self.home.id, format=FORMAT)
            self.folder.write(_OWNER, owner.model_dump_json())
        except ValidationError:
            raise HomeError(f"{self.folder}/{_OWNER} is damaged; delete it to claim it") from None
        if owner.home != self.home.id:
            raise HomeError(f"{self.folder} belongs to another home; give this one its own")
        if owner.format > FORMAT:
            raise HomeError(f"{self.folder} was written by a newer no2fill; upgrade to open it")


def _stem(input_id: str) -> str:
    return f"{input_id[:2]}/{input_id}"
