"""All that the pipeline knows of a model, and the one way that days are filled."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from models.errors import ModelError
from models.windows import Window, tiles

Floats = NDArray[np.float32]
# This callback takes a stage's name, its steps done and its total of steps.
OnStep = Callable[[str, int, int], None]

_SAMPLED_CELLS = 2**14
_QUARTILES_APART_SIGMAS = 1.349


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

    def __getitem__(self, index: Any) -> Self:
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

    def __setitem__(self, index: Any, maps: Self) -> None:
        for layer, new in zip(vars(self).values(), vars(maps).values(), strict=True):
            layer[index] = new

    @property
    def has_best(self) -> bool:
        """This is false where the best estimate is missing, or only repeats the measurements."""
        return bool((abs(self.best - self.no2) > 0).any())

    def __getitem__(self, index: Any) -> Self:
        return type(self)(*(layer[index] for layer in vars(self).values()))


@dataclass(frozen=True)
class Typical:
    """Holds the median and the spread of a whole day's measurements, in molecules/cm2.

    They are all that a tile knows of the rest of its map.
    """

    level: float
    spread: float

    @classmethod
    def of(cls, no2: Floats) -> Self | None:
        """Gives None for a day with no measurement."""
        if not (values := no2[np.isfinite(no2)]).size:
            return None
        sample = np.sort(values[:: 1 + values.size // _SAMPLED_CELLS])
        low, median, high = sample[len(sample) * np.arange(1, 4) // 4].tolist()
        return cls(median, (high - low) / _QUARTILES_APART_SIGMAS)


class Stream(Protocol):
    """Follows one window of the grid through consecutive days."""

    def estimate(self, today: Measurements, typical: Typical, /) -> tuple[Floats, Floats]:
        """Gives value and sigma for the day after those remembered, and changes nothing.

        Without the model's `has_best`, only the gaps are read from the result.
        """

    def remember(self, no2: Floats, /) -> None:
        """Moves on by a day. The caller must not change the map afterwards."""


@dataclass(frozen=True)
class WithoutMemory:
    fill: Callable[[Floats], tuple[Floats, Floats]]

    def estimate(self, today: Measurements, _: Typical, /) -> tuple[Floats, Floats]:
        return self.fill(today.no2)

    def remember(self, _: Floats, /) -> None:
        pass


class Model(Protocol):
    @property
    def history_days(self) -> int:
        """A map depends on this many earlier days."""

    @property
    def has_best(self) -> bool:
        """If so, its estimate of a measured cell is better than the measurement."""

    @property
    def margin_cells(self) -> int | None:
        """A tile needs this much of the map around it. None means that it needs the whole map."""

    def reduce_prior(self, rgb: Floats) -> Floats:
        """Turns a (3, 4 x rows, 4 x columns) picture in 0..1, NaN if unknown, into model input."""

    def start(self, shape: tuple[int, ...], days: int, reduced_prior: Floats | None, /) -> Stream:
        """The stream will be given at most `days` days to remember."""


class TileFiller:
    """Fills one tile, day after day. Its inputs have the tile's margin, and its maps do not."""

    def __init__(self, model: Model, tile: Window, days: int, reduced_prior: Floats | None) -> None:
        self._has_best, self._tile = model.has_best, tile
        self._stream = model.start(tile.shape, days, reduced_prior)

    def remember(self, no2: Floats) -> None:
        self._stream.remember(no2)

    def fill(self, today: Measurements, typical: Typical | None) -> Maps:
        """No model can alter a measured cell."""
        own = today[self._tile.core_inside]
        if typical is None:
            return Maps.empty(own.no2.shape)
        value, sigma = (x[self._tile.core_inside] for x in self._stream.estimate(today, typical))
        observed = np.isfinite(own.no2)
        filled = np.where(observed, own.no2, value), np.where(observed, own.sigma, sigma), observed
        maps = Maps(*filled, value, sigma) if self._has_best else Maps.of(*filled)
        if not np.isfinite(maps.best).all():
            raise ModelError("the model gave values that are not finite; its weights are unusable")
        return maps


def complete(model: Model, days: Measurements, reduced_prior: Floats | None) -> Maps:
    """Fills consecutive days that are in memory. The first `history_days` are only history."""
    lead, count = model.history_days, len(days.no2)
    maps, typical = Maps.empty(days.no2[lead:].shape), [*map(Typical.of, days.no2[lead:])]
    for tile in tiles(days.no2.shape[1:], model.margin_cells):
        filler = TileFiller(model, tile, count, tile.cut(reduced_prior))
        for number in range(count):
            today = days[number, *tile.with_margin]
            if number >= lead:
                maps[number - lead, *tile.core] = filler.fill(today, typical[number - lead])
            filler.remember(today.no2)
    return maps
