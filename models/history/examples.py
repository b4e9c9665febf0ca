"""Training examples: a tile on two days, each partly hidden, with the days before them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import scipy
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from models import TILE_CELLS
from models.device import best_device
from models.errors import ModelError
from models.history.analogues import EarlierDays
from models.history.features import Features, Past, Weighted
from models.history.memory import HISTORY_DAYS
from models.history.model import reduce_prior
from models.history.recipe import HistoryRecipe
from models.history.views import Views, shares
from models.interface import Floats
from models.training.series import Series
from models.training.simulation import Example, View
from models.windows import Box

_CELLS_PER_STEP = 20 * TILE_CELLS**2
_DAYS_PER_PLACE = 2
# A place's days are close together, so that they share most of their history.
_SPAN_DAYS = 16
_CANDIDATES = 24
_TRIES = 300
_LEAST_HIDDEN_SHARE = 0.015
_SHORT_HISTORIES_DAYS = (0, 0, 1, 3, 7, 7, 10, 15, 25, 45)
_SWATH_GAP_SHARE = 0.12
_STATED_SHARE = 0.4
# A total column is imitated by adding a stratospheric offset of up to `_MOST_OFFSET`.
_OFFSET_SHARE, _MOST_OFFSET = 0.05, 4.0

Indices = NDArray[np.int64]


@dataclass(frozen=True)
class Batch:
    """`truth` is NaN where it is not scored. `unit` is each view's usual standard deviation."""

    features: Features
    earlier: EarlierDays
    truth: Tensor
    reduced_prior: Tensor | None
    weight: Tensor
    unit: Tensor

    @property
    def has_spread(self) -> Tensor:
        """A tile with no measurement, today or before, has no standard deviation to learn from."""
        return self.features.spread > 1e-3 * self.unit[:, None, None]

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        priors = [part.reduced_prior for part in parts if part.reduced_prior is not None]
        return cls(
            Features.join([part.features for part in parts]),
            EarlierDays.join([part.earlier for part in parts]),
            torch.cat([part.truth for part in parts]),
            torch.cat(priors) if priors else None,
            torch.cat([part.weight for part in parts]),
            torch.cat([part.unit for part in parts]),
        )


@dataclass(frozen=True)
class _Choice:
    """Holds a tile's days, the mask that hides part of each, and the share left to score."""

    box: Box
    days: Indices
    covers: NDArray[np.bool_]
    hidden_shares: NDArray[np.float64]


@dataclass(frozen=True)
class _Ground:
    """Holds one view of one series, and the cumulative odds of drawing each of its cells."""

    view: View
    day_numbers: Indices
    share: float
    chances: NDArray[np.float64]
    reduced_prior: Tensor | None


@dataclass(frozen=True)
class HistorySampler:
    """`views` has the views of each series."""

    series: Sequence[Series]
    views: Sequence[Views]
    recipe: HistoryRecipe

    @property
    def has_sources(self) -> bool:
        return any(each.view.has_source and each.share for each in self._grounds)

    def draw(self, random: np.random.Generator) -> Batch:
        wide = random.random() < self.recipe.wide_share and self._odds(2 * TILE_CELLS).any()
        cells = 2 * TILE_CELLS if wide else TILE_CELLS
        odds, places = self._odds(cells), -(-_CELLS_PER_STEP // (_DAYS_PER_PLACE * cells**2))
        drawn = random.choice(len(odds), places, p=odds / odds.sum())
        return Batch.join([self._place(self._grounds[each], cells, random) for each in drawn])

    def _odds(self, cells: int) -> NDArray[np.float64]:
        """Gives the odds of drawing each ground, which are 0 if this size of tile does not fit."""
        return np.array([x.share * (min(x.view.shown.shape[1:]) >= cells) for x in self._grounds])

    def _place(self, ground: _Ground, cells: int, random: np.random.Generator) -> Batch:
        view, device, choice = ground.view, best_device(), _choose(ground, cells, random)
        earlier, ages = self._history(ground, choice.days, random)
        example = view.under(choice.covers, choice.days, choice.box, random)
        is_gap = np.isnan(example.shown)
        truth = np.where(is_gap, example.hidden, example.behind)
        maps = [torch.tensor(x) for x in (view.shown[earlier, *choice.box], example.shown, truth)]
        if self.recipe.other_instrument_share and random.random() < _OFFSET_SHARE:
            offset = random.uniform(0, _MOST_OFFSET)
            maps = [x + offset for x in maps]
        # Tiles with more to score were drawn more often, by a square root that this weight undoes.
        of_gaps = (0.25 / choice.hidden_shares[:, None, None]) ** 0.5
        weight = np.where(is_gap, of_gaps, self.recipe.measured_weight)
        maps += [torch.tensor(x).float() for x in (weight, self._quality(example, random))]
        if (prior := ground.reduced_prior) is not None:
            is_given = torch.from_numpy(random.random(len(truth)) < self.recipe.prior_share)
            maps.append(prior[:, *choice.box] * is_given.view(-1, 1, 1, 1))
        # A half turn keeps the slant of the orbits, along which measurements share their errors.
        turns = 2 * random.integers(2)
        past, today, scored, weights, quality, *reduced = (
            (x.rot90(int(turns), (-2, -1)) if turns else x).to(device) for x in maps
        )
        history = Weighted.of(past), torch.from_numpy(ages).to(device)
        return Batch(
            Features.of(today, Past.of(*history), None, quality),
            EarlierDays.of(*history),
            scored,
            reduced[0] if reduced else None,
            weights,
            torch.full((len(truth),), view.usual_spread, device=device),
        )

    def _quality(self, example: Example, random: np.random.Generator) -> Floats:
        """Real sources state their errors unevenly or not at all, so simulated ones do too."""
        ones, quality = np.ones_like(example.shown), example.quality
        if not self.recipe.other_instrument_share:
            return np.stack([np.nan * ones, ones], 1) if quality is None else quality
        if quality is None:
            # This says nothing of the noise. It keeps a stated error from marking simulated data.
            quality = np.stack([np.hypot(0.5, 0.25 * example.shown), ones], 1)
        misstated = random.lognormal(0.1, 0.3) if random.random() < _STATED_SHARE else np.nan
        return quality * np.array([misstated, 1], np.float32)[:, None, None]

    def _history(
        self, ground: _Ground, days: Indices, random: np.random.Generator
    ) -> tuple[slice, Indices]:
        """Picks the history and its ages. Half the time it is the later days, which do as well."""
        view, numbers = ground.view, ground.day_numbers
        ages = (numbers[days, None] - numbers) * random.choice([-1, 1])
        is_short = random.random(len(days)) < self.recipe.short_history_share
        length = np.where(is_short, random.choice(_SHORT_HISTORIES_DAYS, len(days)), HISTORY_DAYS)
        kept = (ages > 0) & (ages <= length[:, None])
        kept &= random.random(ages.shape) > random.choice([0, 0.15])
        kept &= numbers[days, None] // view.era_days == numbers // view.era_days
        used = np.flatnonzero(kept.any(0))
        earlier = slice(used[0], used[-1] + 1) if len(used) else slice(0, 1)
        return earlier, (ages * kept)[:, earlier]

    @cached_property
    def _grounds(self) -> list[_Ground]:
        grounds, view_shares = [], shares(self.recipe)
        has_priors = self.recipe.prior_share and all(x.prior is not None for x in self.series)
        for series, views in zip(self.series, self.views, strict=True):
            prior = None
            if has_priors and series.prior is not None:
                prior = torch.from_numpy(reduce_prior(series.prior))[None]
            # A coarser series spans more weather, so each of its cells counts for more.
            size = series.no2.size * series.cell_degrees**0.5
            for name, view in views.items():
                measured, variance = view.moments
                nearby = scipy.ndimage.uniform_filter(variance, max(variance.shape) // 9)
                chances = (measured * nearby.clip(1e-12) ** self.recipe.variance_power).cumsum()
                fitted = None
                if prior is not None:
                    fitted = functional.interpolate(prior, variance.shape, mode="bilinear")[0]
                share = size * view_shares[name]
                grounds.append(_Ground(view, series.day_numbers, share, chances, fitted))
        return grounds


def _choose(ground: _Ground, cells: int, random: np.random.Generator) -> _Choice:
    view, chances, count = ground.view, ground.chances, len(ground.view.shown)
    for _ in range(_TRIES):
        inside = np.searchsorted(chances, random.random() * chances[-1])
        top, left = (
            int(np.clip(place - random.integers(cells), 0, size - cells))
            for place, size in zip(
                divmod(inside, view.shown.shape[2]), view.shown.shape[1:], strict=True
            )
        )
        first = int(random.integers(-_SPAN_DAYS // 2, count - _SPAN_DAYS // 2))
        days = random.integers(max(first, 0), min(first + _SPAN_DAYS, count), _CANDIDATES)
        others = random.integers(count, size=_CANDIDATES)
        sparse = slice(top, top + cells, 4), slice(left, left + cells, 4)
        known, clear = _known(view.truth, days, sparse), _known(view.shown, others, sparse)
        hidden = (known & ~clear).mean((1, 2))
        # A tile with no measurement left visible teaches little.
        odds = np.where((known & clear).any((1, 2)), 1, 0.05) * (hidden > _LEAST_HIDDEN_SHARE)
        if np.count_nonzero(odds) >= 2 * _DAYS_PER_PLACE:
            odds *= (hidden + 0.04) ** 0.5
            best = random.choice(_CANDIDATES, _DAYS_PER_PLACE, False, odds / odds.sum())
            box = slice(top, top + cells), slice(left, left + cells)
            covers = ~_known(view.shown, others[best], box)
            if random.random() < _SWATH_GAP_SHARE:
                covers[0] |= _between_swaths(cells, random)
            return _Choice(box, days[best], covers, hidden[best] + 0.04)
    raise ModelError("the series has too few gaps, or too few measurements, to learn from")


def _known(maps: Floats, days: Indices, box: Box) -> NDArray[np.bool_]:
    return ~np.isnan(maps[days, *box])


def _between_swaths(cells: int, random: np.random.Generator) -> NDArray[np.bool_]:
    rows, columns = np.ogrid[:cells, :cells]
    across = columns + random.normal(0, 0.25) * (rows - cells / 2) - random.uniform(0, cells)
    return np.asarray(np.abs(across) < random.uniform(2, 20))
