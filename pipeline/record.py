"""`home.json`: a home's identity, and what has been fixed or chosen for it."""

import json
from pathlib import Path
from typing import Self

from pydantic import BaseModel, ConfigDict, Field

from pipeline.errors import HomeError
from pipeline.files import write_text
from pipeline.grid import Grid
from pipeline.settings import Screening

FORMAT = 2
RECORD_NAME = "home.json"


class Contents(BaseModel):
    """What a home holds, as its first input fixed it."""

    model_config = ConfigDict(frozen=True)

    instrument: str
    screening: Screening

    @property
    def simulated(self) -> bool:
        return "simulated" in self.instrument.casefold()


class Promotion(BaseModel):
    """A kept model that stands in for the `model` setting, while that is `setting`."""

    model_config = ConfigDict(frozen=True)

    model: str
    setting: str


class Record(BaseModel):
    model_config = ConfigDict(frozen=True)

    format: int = FORMAT
    id: str
    grid: Grid
    contents: Contents | None = None
    inputs_url: str | None = None
    prior: str | None = None
    promotion: Promotion | None = None
    layers: list[str] = Field(default_factory=list)
    # Shared with the database and the Zarr store for as long as they are in step with the inputs.
    generation: str | None = None

    @classmethod
    def read(cls, home: Path) -> Self:
        try:
            fields = json.loads((home / RECORD_NAME).read_bytes())
            if fields["format"] > FORMAT:
                raise HomeError(f"{home} was written by a newer no2fill; upgrade to open it")
            return cls(**fields)
        except (ValueError, KeyError, TypeError) as error:
            raise HomeError(f"{home / RECORD_NAME} is damaged: {error}") from error

    def write(self, home: Path) -> None:
        write_text(home / RECORD_NAME, self.model_dump_json())
