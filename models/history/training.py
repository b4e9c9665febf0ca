"""Trains the history model, and scores it on the days and the ground that were held out."""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from models.device import best_device, mixed_precision
from models.errors import ModelError
from models.history.examples import Batch, HistorySampler
from models.history.features import blur, local_mean
from models.history.model import Corrector
from models.history.recipe import HistoryRecipe
from models.history.views import View
from models.interface import UNIT_MOLECULES_CM2, Floats, Measurements, Model, complete
from models.scoring import Errors, first_later_day, held_out_ground
from models.training.checkpoint import Checkpoint
from models.training.optimiser import CompletorOptimiser, Rates
from models.training.series import Series
from models.windows import Box

STAGE = "Corrector"

_WARM_UP_STEPS = 30
_DECAY_SHARE = 0.7
# A step's tiles share much of their weather, so its gradient is noisy. More momentum overshoots.
_MOMENTUM = 0.6
_DETAIL_CELLS = 4
# Student's t with this many degrees of freedom: near a Gaussian, but one spike cannot upset a step.
_FREEDOM = 40
_TETHER = 0.03


_MARGIN_CELLS = 24
_MOST_DAYS = 100


def fit(sampler: HistorySampler, network: Corrector, checkpoint: Checkpoint) -> Corrector:
    """In place."""
    recipe, device = sampler.recipe, best_device()
    network.to(device).train()
    footprint_cells = sampler.series.footprint_cells
    parent = deepcopy(network) if any(footprint_cells) and network.head.weight.any() else None
    optimiser = CompletorOptimiser(network, Rates(recipe.rate, recipe.rate / 6, _MOMENTUM))
    for step in checkpoint.steps(STAGE, recipe.steps, (network, *optimiser.parts)):
        batch = sampler.draw(np.random.default_rng([recipe.seed, 0, step]))
        with mixed_precision(device):
            value, sigma = network(batch.features, batch.reduced_prior)
        if parent is None:
            loss = _value_loss(batch, value, recipe) + _sigma_loss(batch, value, sigma)
        else:
            # Noisy footprints show neither what is finer than they are, nor the error against the
            # true field. They are compared with the fill's means, and the rest stays the parent's.
            means = _footprint_means(value, footprint_cells)
            loss = _value_loss(batch, means, recipe)
            loss = loss + _distance_from(parent, batch, value, sigma)
        if not loss.isfinite():
            raise ModelError(f"training diverged at step {step}")
        left = (1 - step / recipe.steps) / _DECAY_SHARE
        optimiser.step(loss, min((step + 1) / _WARM_UP_STEPS, 1, left))
    return network.cpu().eval()


def _value_loss(batch: Batch, value: Tensor, recipe: HistoryRecipe) -> Tensor:
    scored, unit = _scored(batch), batch.unit[:, None, None]
    error = (value - batch.truth.nan_to_num(0.0)) * scored / unit
    # Without this division, a few polluted tiles would set the direction of every step.
    balanced = error / (batch.features.spread / unit + 0.25).sqrt()
    # Most of the error is broad and cannot be foreseen. Stressing the rest leaves the best fill
    # the same, and reaches it sooner.
    detail = balanced - local_mean(balanced, scored, _DETAIL_CELLS, 0, 1e-3)
    fine = 2 * functional.huber_loss(detail, torch.zeros_like(detail), "none", recipe.detail_limit)
    plain = balanced.square() + recipe.absolute_weight * error.abs()
    return 0.4 * _mean(batch, plain + recipe.detail_weight * fine)


def _sigma_loss(batch: Batch, value: Tensor, sigma: Tensor) -> Tensor:
    sigmas = (value.detach() - batch.truth.nan_to_num(0.0)) / sigma
    return _mean(batch, sigma.log() + _FREEDOM / 2 * (sigmas.square() / _FREEDOM).log1p())


def _distance_from(parent: Corrector, batch: Batch, value: Tensor, sigma: Tensor) -> Tensor:
    with torch.no_grad(), mixed_precision(value.device):
        old_value, old_sigma = parent(batch.features, batch.reduced_prior)
    moved = ((value - old_value) / batch.features.spread).square().mean()
    return _TETHER * moved + (sigma / old_sigma).log().square().mean()  # type: ignore[no-any-return]


def _footprint_means(value: Tensor, footprint_cells: tuple[int, int]) -> Tensor:
    """Averaged over all the places that a footprint which holds the cell can have."""
    down, across = (cells / 4 for cells in footprint_cells)
    return blur(value, down, across) / blur(torch.ones_like(value[:1]), down, across)


def _scored(batch: Batch) -> Tensor:
    """A tile with no measurement, today or before, has no spread to be marked against."""
    has_spread = batch.features.spread > 1e-3 * batch.unit[:, None, None]
    return (~batch.truth.isnan() & has_spread).float()


def _mean(batch: Batch, losses: Tensor) -> Tensor:
    """About a quarter of the cells are scored."""
    return 4 * (losses * _scored(batch) * batch.weight[:, None, None]).mean()


@dataclass(frozen=True)
class ValidationSet:
    """Days of a view within `box`, of which only `ground` is scored."""

    view: View
    day_numbers: NDArray[np.int64]
    days: range
    box: Box
    ground: Box = (slice(None), slice(None))
    history_days: int = 10**9

    def score(self, model: Model, rgb: Floats | None) -> dict[str, float]:
        """`rgb` covers the whole view."""
        errors = Errors()
        reduced = None if rgb is None else model.reduce_prior(rgb)[..., *self.box]
        for shown, truth in self._trials(model.history_days):
            errors.add(complete(model, Measurements.of(shown), reduced), truth)
        return errors.scores()

    def _trials(self, lead_days: int) -> Iterator[tuple[Floats, Floats]]:
        """Each day is hidden under the real gaps of another."""
        view, random = self.view, np.random.default_rng(0)
        for day in self.days:
            ages = self.day_numbers[day] - self.day_numbers
            earlier = np.flatnonzero((ages >= 0) & (ages <= min(lead_days, self.history_days)))
            maps = view.shown[earlier, *self.box]
            shown = np.full((lead_days + 1, *maps.shape[1:]), np.nan, np.float32)
            shown[lead_days - ages[earlier]] = maps * UNIT_MOLECULES_CM2
            cover = np.isnan(view.shown[None, random.integers(len(ages)), *self.box])
            today, hidden = view.under(cover, np.array([day]), self.box, random)
            shown[-1], truth = today[0] * UNIT_MOLECULES_CM2, np.full_like(hidden[0], np.nan)
            truth[self.ground] = hidden[0][self.ground] * UNIT_MOLECULES_CM2
            yield shown, truth[None]


def validation_sets(series: Series, view: View) -> dict[str, ValidationSet]:
    count, (rows, columns) = len(series.no2), view.shown.shape[1:]
    block = held_out_ground((rows, columns))
    box = (
        slice(max(block[0].start - _MARGIN_CELLS, 0), block[0].stop + _MARGIN_CELLS),
        slice(max(block[1].start - _MARGIN_CELLS, 0), block[1].stop + _MARGIN_CELLS),
    )
    ground = (
        slice(block[0].start - box[0].start, block[0].stop - box[0].start),
        slice(block[1].start - box[1].start, block[1].stop - box[1].start),
    )
    later, spread_out = range(first_later_day(count), count), range(count // 6, count)
    return {
        "later days": ValidationSet(view, series.day_numbers, later[-_MOST_DAYS:], np.s_[:, :]),
        "unseen ground": ValidationSet(
            view, series.day_numbers, spread_out[:: count // _MOST_DAYS or 1], box, ground
        ),
    }


def validate(model: Model, series: Series) -> dict[str, dict[str, float]]:
    view = View(series.no2, series.no2, series.footprint_cells)
    return {
        name: exam.score(model, series.prior)
        for name, exam in validation_sets(series, view).items()
    }
