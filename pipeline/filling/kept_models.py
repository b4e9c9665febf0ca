"""The home's copies of its models, and which of them makes the maps to come."""

import shutil
from pathlib import Path

from models import weights
from pipeline.errors import HomeError
from pipeline.files import checksum, replacing
from pipeline.home import Home
from pipeline.record import Promotion


def model_name(path: Path) -> str:
    """The file's name and checksum, so that retrained weights never pass for the old ones."""
    suffix = f"-{checksum(path)[:12]}"
    return path.stem.removesuffix(suffix) + suffix


def folder(home: Home) -> Path:
    return home.path / "models"


def shipped() -> dict[str, Path]:
    return {model_name(path): path for path in weights.shipped().values()}


def kept(home: Home) -> dict[str, Path]:
    return {path.stem: path for path in sorted(folder(home).glob(f"[!.]*{weights.SUFFIX}"))}


def path_of(home: Home, name: str) -> Path:
    path = _place(home, name)
    if not path.exists():
        raise HomeError(
            f"{path} is missing; restore it, or choose another with `no2fill models promote` "
            "and move its days on with `no2fill refill`"
        )
    return path


def keep(home: Home, source: Path) -> str:
    """Copy weights that load into the home, over a damaged copy too, and return their name."""
    name = model_name(source).lstrip(".")
    place = _place(home, name)
    if not place.exists() or checksum(place) != checksum(source):
        weights.load(source)
        with replacing(place) as partial:
            shutil.copyfile(source, partial)
    return name


def configured(home: Home) -> str:
    return keep(home, weights.find(home.settings.model, home.path))


def current(home: Home) -> str:
    return _promoted(home) or configured(home)


def current_name(home: Home) -> str:
    """As `current`, but nothing is loaded or kept."""
    return _promoted(home) or model_name(weights.find(home.settings.model, home.path))


def find(home: Home, name: str) -> Path:
    """A kept model, a shipped one, or a weights file."""
    return (kept(home) | shipped()).get(name) or weights.find(name)


def promote(home: Home, source: Path) -> str:
    """Call while `writing`."""
    weights.load(source)
    name = keep(home, source)
    home.update(promotion=Promotion(model=name, setting=home.settings.model))
    return name


def _promoted(home: Home) -> str | None:
    """The model last promoted, if the `model` setting is what it was then."""
    promotion = home.record.promotion
    return promotion.model if promotion and promotion.setting == home.settings.model else None


def _place(home: Home, name: str) -> Path:
    return folder(home) / f"{name}{weights.SUFFIX}"
