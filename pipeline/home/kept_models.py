"""The home's copies of its models, which of them is current, and how each candidate scored."""

import shutil
from datetime import date, datetime
from pathlib import Path

from pydantic import BaseModel, ConfigDict, ValidationError

from models import registry
from pipeline.core.errors import HomeError
from pipeline.core.files import checksum, replacing, write_text
from pipeline.core.text import printable
from pipeline.home.folder import Home, Promotion


def model_name(path: Path) -> str:
    """The name ends in a checksum, so that retrained weights never pass for the old ones."""
    suffix = f"-{checksum(path)[:12]}"
    return printable(path.stem).removesuffix(suffix) + suffix


def folder(home: Home) -> Path:
    return home.path / "models"


def shipped() -> dict[str, Path]:
    return {model_name(path): path for path in registry.shipped().values()}


def kept(home: Home) -> dict[str, Path]:
    return {path.stem: path for path in sorted(folder(home).glob(f"[!.]*{registry.SUFFIX}"))}


def path_of(home: Home, name: str) -> Path:
    path = _place(home, name)
    if not path.exists():
        raise HomeError(
            f"{path} is missing; restore it, or choose another with `no2fill models promote` "
            "and move its days on with `no2fill refill`"
        )
    return path


def keep(home: Home, source: Path) -> str:
    """Checks the weights, copies them into the home unless intact there, and returns their name."""
    name = model_name(source).lstrip(".")
    place = _place(home, name)
    if not place.exists() or checksum(place) != checksum(source):
        registry.load(source)
        with replacing(place) as partial:
            shutil.copyfile(source, partial)
    return name


def configured(home: Home) -> str:
    return keep(home, registry.find(home.settings.model, home.path))


def current(home: Home) -> str:
    return _promoted(home) or configured(home)


def current_name(home: Home) -> str:
    """Gives the same name as `current`, without loading or copying the model."""
    return _promoted(home) or model_name(registry.find(home.settings.model, home.path))


def find(home: Home, name: str) -> Path:
    """`name` can be a kept model, a shipped one, or the path of a weights file."""
    return (kept(home) | shipped()).get(name) or registry.find(name)


def promote(home: Home, source: Path) -> str:
    """Makes these weights the current model. Call this under the writer lock."""
    registry.load(source)
    name = keep(home, source)
    home.update(promotion=Promotion(model=name, setting=home.settings.model))
    return name


def _promoted(home: Home) -> str | None:
    """A promotion holds only until the `model` setting changes."""
    promotion = home.record.promotion
    return promotion.model if promotion and promotion.setting == home.settings.model else None


def _place(home: Home, name: str) -> Path:
    return folder(home) / f"{name}{registry.SUFFIX}"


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


def add_verdict(home: Home, verdict: Verdict) -> None:
    name = f"{verdict.at:%Y%m%dT%H%M%S%f}-{verdict.candidate}.json"
    write_text(_verdicts_folder(home) / name, verdict.model_dump_json(indent=2) + "\n")


def read_verdicts(home: Home) -> list[Verdict]:
    """The oldest verdict comes first."""
    found = []
    for path in sorted(_verdicts_folder(home).glob("[!.]*.json")):
        try:
            found.append(Verdict.model_validate_json(path.read_bytes()))
        except ValidationError as error:
            raise HomeError(f"{path} is damaged; deleting it loses only its scores") from error
    return found


def _verdicts_folder(home: Home) -> Path:
    return folder(home) / "verdicts"
