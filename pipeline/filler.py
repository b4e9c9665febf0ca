"""A model together with its prior, and the home's copies of the ones that its maps used."""

import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import date
from functools import lru_cache
from pathlib import Path

import numpy as np

from models import weights
from models.interface import Floats, Maps, Measurements, Model, complete
from pipeline import days, prior
from pipeline.database.queue import Method
from pipeline.errors import HomeError
from pipeline.files import checksum, replacing
from pipeline.home import Home


@dataclass(frozen=True)
class Filler:
    model: Model
    reduced_prior: Floats | None

    def fill(
        self, run: Sequence[date], read: Callable[[date, date], Measurements]
    ) -> tuple[Measurements, Maps]:
        """Fill consecutive days. Also returns all that they depend on, the lead-in included."""
        window = read(run[0] - self.model.history_days * days.ONE_DAY, run[-1])
        return window, complete(self.model, window, self.reduced_prior)


def model_name(path: Path) -> str:
    """The file's name and checksum, so that retrained weights never pass for the old ones."""
    suffix = f"-{checksum(path)[:12]}"
    return path.stem.removesuffix(suffix) + suffix


def current_method(home: Home) -> Method:
    """The model of the settings, copied into the home, and the latest prior."""
    source = weights.find(home.settings.model, home.path)
    name = model_name(source)
    if not _kept_path(home, name).exists():
        weights.load(source)
        with replacing(_kept_path(home, name)) as partial:
            shutil.copyfile(source, partial)
    return Method(name, home.record.prior)


@lru_cache(maxsize=4)
def load_filler(home: Home, method: Method) -> Filler:
    path = _kept_path(home, method.model)
    if not path.exists():
        raise HomeError(f"{path} is missing; restore it, or move its days on with `no2fill refill`")
    model = weights.load(path)
    if method.prior is None:
        return Filler(model, None)
    reduced = home.path / "reduced-priors" / f"{method.model}.{method.prior}.npy"
    if not reduced.exists():
        with replacing(reduced) as partial:
            np.save(partial, model.reduce_prior(prior.as_rgb(prior.load(home, method.prior))))
    return Filler(model, np.load(reduced))


def _kept_path(home: Home, name: str) -> Path:
    return home.path / "models" / f"{name}{weights.SUFFIX}"
