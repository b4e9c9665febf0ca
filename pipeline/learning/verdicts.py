"""`models/verdicts/`: how each candidate scored, and what became of it."""

from datetime import date, datetime
from pathlib import Path

from pydantic import BaseModel, ConfigDict, ValidationError

from pipeline.errors import HomeError
from pipeline.files import write_text
from pipeline.filling import kept_models
from pipeline.home import Home


class Verdict(BaseModel):
    """`rival` was the current model. With no `refusal`, the candidate took its place."""

    model_config = ConfigDict(frozen=True)

    at: datetime
    candidate: str
    rival: str
    first_day: date
    last_day: date
    scores: dict[str, dict[str, float]]
    refusal: str | None

    @property
    def outcome(self) -> str:
        return f"refused: {self.refusal}" if self.refusal else f"promoted over {self.rival}"


def add(home: Home, verdict: Verdict) -> None:
    name = f"{verdict.at:%Y%m%dT%H%M%S%f}-{verdict.candidate}.json"
    write_text(_folder(home) / name, verdict.model_dump_json(indent=2) + "\n")


def read(home: Home) -> list[Verdict]:
    """Oldest first."""
    found = []
    for path in sorted(_folder(home).glob("[!.]*.json")):
        try:
            found.append(Verdict.model_validate_json(path.read_bytes()))
        except ValidationError as error:
            raise HomeError(f"{path} is damaged; deleting it loses only its scores") from error
    return found


def _folder(home: Home) -> Path:
    return kept_models.folder(home) / "verdicts"
