"""A model together with its prior."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import date
from functools import lru_cache
from pathlib import Path
from tempfile import NamedTemporaryFile

import numpy as np

from models import weights
from models.interface import Floats, Maps, Measurements, Model, complete
from pipeline import days, prior
from pipeline.database.queue import Method
from pipeline.files import replacing
from pipeline.filling import kept_models
from pipeline.home import Home
from pipeline.sources.picture import as_rgb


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


def current_method(home: Home) -> Method:
    return Method(kept_models.current(home), home.record.prior)


@lru_cache(maxsize=4)
def load_filler(home: Home, method: Method) -> Filler:
    model = weights.load(kept_models.path_of(home, method.model))
    return Filler(model, _reduced_prior(home, method, model))


class PackedFillers:
    """Fillers for a machine that lacks the home, and may have another device."""

    def __init__(self, home: Home, methods: Iterable[Method]) -> None:
        self._parts = {
            x: (kept_models.path_of(home, x.model).read_bytes(), load_filler(home, x).reduced_prior)
            for x in methods
        }

    def __call__(self, method: Method) -> Filler:
        content, reduced_prior = self._parts[method]
        with NamedTemporaryFile() as file:
            Path(file.name).write_bytes(content)
            return Filler(weights.load(Path(file.name)), reduced_prior)


def _reduced_prior(home: Home, method: Method, model: Model) -> Floats | None:
    if method.prior is None:
        return None
    reduced = home.path / "reduced-priors" / f"{method.model}.{method.prior}.npy"
    if not reduced.exists():
        with replacing(reduced) as partial:
            np.save(partial, model.reduce_prior(as_rgb(prior.load(home, method.prior))))
    return np.asarray(np.load(reduced))
