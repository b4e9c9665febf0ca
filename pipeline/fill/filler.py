"""Fills measured days, each with its model and prior, and checksums the measurements used."""

import hashlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import date
from functools import lru_cache
from pathlib import Path
from tempfile import NamedTemporaryFile

import numpy as np

from models import registry
from models.interface import Floats, Maps, Measurements, Model, complete
from pipeline.core import days
from pipeline.core.files import replacing
from pipeline.core.workers import cores
from pipeline.home import kept_models, priors
from pipeline.home.folder import Home
from pipeline.home.inputs import Provenance
from pipeline.home.journal import ModelAndPrior, Pending
from pipeline.home.priors import as_rgb


@dataclass
class SlidingReader:
    """Caches the days of its last read. Pass any day that changes in the source to `hold`."""

    source: Callable[[date, date], Measurements]
    _held: dict[date, Measurements] = field(default_factory=dict)

    def __call__(self, first: date, last: date) -> Measurements:
        wanted = days.between(first, last)
        self._held = {day: self._held[day] for day in wanted if day in self._held}
        for run in days.runs({*wanted} - {*self._held}):
            read = self.source(run[0], run[-1])
            self._held |= {day: read[index] for index, day in enumerate(run)}
        return Measurements.stack([self._held[day] for day in wanted])

    def hold(self, measured: Mapping[date, Measurements]) -> None:
        """Caches days that were just written to the source."""
        self._held |= measured


@dataclass(frozen=True)
class Filler:
    model: Model
    reduced_prior: Floats | None

    def fill(
        self, run: Sequence[date], read: Callable[[date, date], Measurements]
    ) -> tuple[Measurements, Maps]:
        """Fills consecutive days, and also returns their measurements, history included."""
        window = read(run[0] - self.model.history_days * days.ONE_DAY, run[-1])
        return window, complete(self.model, window, self.reduced_prior)


def current_method(home: Home) -> ModelAndPrior:
    return ModelAndPrior(kept_models.current(home), home.record.prior)


@lru_cache(maxsize=4)
def load_filler(home: Home, method: ModelAndPrior) -> Filler:
    model = registry.load(kept_models.path_of(home, method.model))
    return Filler(model, _reduced_prior(home, method, model))


class PackedFillers:
    """Carries models and priors to a machine that lacks the home and may have another device."""

    def __init__(self, home: Home, methods: Iterable[ModelAndPrior]) -> None:
        self._parts = {
            x: (kept_models.path_of(home, x.model).read_bytes(), load_filler(home, x).reduced_prior)
            for x in methods
        }

    def __call__(self, method: ModelAndPrior) -> Filler:
        content, reduced_prior = self._parts[method]
        with NamedTemporaryFile() as file:
            Path(file.name).write_bytes(content)
            return Filler(registry.load(Path(file.name)), reduced_prior)


def _reduced_prior(home: Home, method: ModelAndPrior, model: Model) -> Floats | None:
    if method.prior is None:
        return None
    reduced = home.path / "reduced-priors" / f"{method.model}.{method.prior}.npy"
    if not reduced.exists():
        with replacing(reduced) as partial:
            np.save(partial, model.reduce_prior(as_rgb(priors.load(home, method.prior))))
    return np.asarray(np.load(reduced))


def fill_days(
    batch: Sequence[Pending],
    provenance: Mapping[date, Provenance],
    fillers: Callable[[ModelAndPrior], Filler],
    read: Callable[[date, date], Measurements],
) -> list[FilledDay]:
    by_method: dict[ModelAndPrior, list[date]] = {}
    for each in batch:
        by_method.setdefault(each.method, []).append(each.day)
    filled = []
    for method, method_days in by_method.items():
        filler = fillers(method)
        history = filler.model.history_days
        for run in days.runs(method_days):
            window, maps = filler.fill(run, read)
            digests, is_measured = daily_digests(window), ~np.isnan(window.no2).all((1, 2))
            for index, day in enumerate(run):
                own = basis(digests[index : index + history + 1])
                made = method, history, own, int(is_measured[index : index + history].sum())
                filled.append(FilledDay(day, maps[index], provenance[day], *made))
    return sorted(filled, key=lambda each: each.day)


def daily_digests(measured: Measurements) -> list[bytes]:
    with ThreadPoolExecutor(cores()) as threads:
        return list(threads.map(lambda index: _digest(measured[index]), range(len(measured.no2))))


def _digest(day: Measurements) -> bytes:
    hashed = hashlib.sha256()
    for layer in (day.no2, day.sigma, day.weight):
        hashed.update(np.ascontiguousarray(layer).data)
    return hashed.digest()


def basis(digests: Sequence[bytes]) -> str:
    """Combines the digests of the days that a map depends on into one checksum."""
    return hashlib.sha256(b"".join(digests)).hexdigest()


@dataclass(frozen=True)
class FilledDay:
    day: date
    maps: Maps
    provenance: Provenance
    method: ModelAndPrior
    history_days: int
    # This checksum of the measurements, unlike one of the map, is free of the model's rounding.
    basis: str
    measured_history_days: int = 0
