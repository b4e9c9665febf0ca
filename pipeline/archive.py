"""The home's own copy of every input, with all that is needed to read it again."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from pipeline.errors import HomeError
from pipeline.files import checksum, move, write_text
from pipeline.home import Home
from pipeline.sources.options import Options

GRIDDED = "gridded"

_KINDS_WORST_FIRST = (GRIDDED, "near-real-time", "offline")


class Input(BaseModel):
    model_config = ConfigDict(frozen=True)

    # The checksum, and for a gridded file the date in its name, which its content may lack.
    id: str
    name: str
    kind: str
    revision: int
    satellite: str | None = None
    options: Options = Options()

    @property
    def precedence(self) -> tuple[int, int, str]:
        return _KINDS_WORST_FIRST.index(self.kind), self.revision, self.id


class Entry(BaseModel):
    """An input, and what reading it found."""

    input: Input
    days: list[date]
    pixels: dict[str, int] = Field(default_factory=dict)


def options_kept_beside(path: Path, input_id: str) -> Options:
    """The options of a file that comes from another home's `inputs/`."""
    record = path.parent.parent / f"{input_id}.json"
    if path.parent.name != input_id or not record.exists():
        return Options()
    return Entry.model_validate_json(record.read_bytes()).input.options


@dataclass(frozen=True)
class Archive:
    home: Home

    def path(self, kept: Input) -> Path:
        return self._folder(kept.id) / kept.name

    def is_intact(self, kept: Input) -> bool:
        return self.path(kept).exists() and kept.id.startswith(checksum(self.path(kept)))

    def keep(self, entry: Entry, copy: Path) -> None:
        move(copy, self.path(entry.input))
        self.record(entry)

    def record(self, entry: Entry) -> None:
        write_text(self._folder(entry.input.id).with_suffix(".json"), entry.model_dump_json())

    def keep_refused(self, download: Path) -> None:
        """The Data Store may not have it any more by the time that its refusal is understood."""
        move(download, self.home.path / "refused" / checksum(download) / download.name)

    def entries(self) -> Iterator[Entry]:
        for path in sorted((self.home.path / "inputs").glob("*/[!.]*.json")):
            try:
                yield Entry.model_validate_json(path.read_bytes())
            except ValidationError:
                raise HomeError(
                    f"{path} is damaged; restore it, or delete it and ingest the folder beside it"
                ) from None

    def _folder(self, input_id: str) -> Path:
        return self.home.path / "inputs" / input_id[:2] / input_id
