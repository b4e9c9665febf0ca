"""All that the pipeline knows of a model, and the one way that days are filled."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from models.errors import ModelError

Floats = NDArray[np.float32]
# This callback takes a stage's name, its steps done and its total of steps.
OnStep = Callable[[str, int, int], None]


@dataclass(frozen=True)
class Measurements:
    """The maps are in molecules/cm2, north up and NaN in gaps. A first axis may count days."""

    no2: Floats
    sigma: Floats
    weight: Floats

    @classmethod
    def empty(cls, shape: tuple[int, ...]) -> Self:
        gaps = np.full(shape, np.nan, np.float32)
        return cls(gaps, gaps.copy(), np.zeros(shape, np.float32))

    @classmethod
    def of(cls, no2: Floats) -> Self:
        """The measurements get no sigma, and equal weights."""
        return cls(no2, np.full_like(no2, np.nan), np.isfinite(no2).astype(np.float32))

    @classmethod
    def stack(cls, days: Sequence[Self]) -> Self:
        return cls(
            np.stack([day.no2 for day in days]),
            np.stack([day.sigma for day in days]),
            np.stack([day.weight for day in days]),
        )

    @property
    def empty_first_days(self) -> int:
        """Counts the days before the first measurement, which a model can save time by skipping."""
        return sum(1 for _ in takewhile(lambda day: np.isnan(day).all(), self.no2))

    def __getitem__(self, index: int | slice) -> Self:
        return type(self)(self.no2[index], self.sigma[index], self.weight[index])


@dataclass(frozen=True)
class Maps:
    """The filled maps are in molecules/cm2. A day with no measurement is NaN throughout.

    `best` is the same as `no2` in gaps. In measured cells it is an estimate of the true column.
    """

    no2: Floats
    sigma: Floats
    observed: NDArray[np.bool_]
    best: Floats
    best_sigma: Floats

    @classmethod
    def of(cls, no2: Floats, sigma: Floats, observed: NDArray[np.bool_]) -> Self:
        """The measurements stand as their own best estimate."""
        return cls(no2, sigma, observed, no2, sigma)

    @classmethod
    def empty(cls, shape: tuple[int, ...]) -> Self:
        no2, sigma, best, best_sigma = np.full((4, *shape), np.nan, np.float32)
        return cls(no2, sigma, np.zeros(shape, bool), best, best_sigma)

    @property
    def has_best(self) -> bool:
        """This is false where the best estimate is missing, or only repeats the measurements."""
        return bool((abs(self.best - self.no2) > 0).any())

    def __getitem__(self, index: Any) -> Self:
        return type(self)(*(layer[index] for layer in vars(self).values()))


class Model(Protocol):
    @property
    def history_days(self) -> int:
        """A map depends on this many earlier days."""

    @property
    def has_best(self) -> bool:
        """If so, its estimate of a measured cell is better than the measurement."""

    def reduce_prior(self, rgb: Floats) -> Floats:
        """Turns a (3, 4 x rows, 4 x columns) picture in 0..1, NaN if unknown, into model input."""

    def estimate(
        self, days: Measurements, reduced_prior: Floats | None, /
    ) -> tuple[Floats, Floats]:
        """Gives value and sigma for each of the consecutive `days` after the first `history_days`.

        Only days with a measurement are read from the result; without `has_best`, only their gaps.
        """


def complete(model: Model, days: Measurements, reduced_prior: Floats | None) -> Maps:
    """Fills the days after the first `history_days`. No model can alter a measured cell."""
    value, sigma = model.estimate(days, reduced_prior)
    own, nothing = days[model.history_days :], np.float32("nan")
    observed = np.isfinite(own.no2)
    has_map = observed.any(axis=(1, 2), keepdims=True)
    gaps = ~observed & has_map
    if not (np.isfinite(value) | ~(has_map if model.has_best else gaps)).all():
        raise ModelError("the model gave values that are not finite; its weights are unusable")
    stated = np.where(gaps, sigma, np.where(observed, own.sigma, nothing))
    filled = np.where(gaps, value, own.no2), stated, observed
    if not model.has_best:
        return Maps.of(*filled)
    return Maps(*filled, np.where(has_map, value, nothing), np.where(has_map, sigma, nothing))
