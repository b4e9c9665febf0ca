"""Trains the history model, from nothing or from weights that it is to improve on."""

from copy import deepcopy

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from models.device import best_device, mixed_precision
from models.errors import ModelError
from models.history.examples import Batch, HistorySampler
from models.history.features import blur, local_mean
from models.history.network import Corrector
from models.history.prediction import as_model
from models.history.recipe import FINE_TUNING, HistoryRecipe, recipe_for
from models.history.views import make_views
from models.training.checkpoint import Checkpoint
from models.training.kind import ModelKind, Trained, TrainingRun
from models.training.optimiser import CompletorOptimiser, Rates

STAGE = "Corrector"

_WARM_UP_STEPS = 30
_DECAY_SHARE = 0.7
# A step's tiles share much of their weather, so its gradient is noisy. More momentum overshoots.
_MOMENTUM = 0.6
_DETAIL_CELLS = 4
# Sigma's loss is Student's t with these degrees of freedom: near Gaussian, but safe from spikes.
_FREEDOM = 40
_TETHER = 0.03


def train(run: TrainingRun, recipe: HistoryRecipe) -> Trained:
    torch.manual_seed(recipe.seed)
    network = run.parent if isinstance(run.parent, Corrector) else Corrector()
    for switch in (network.is_robust, network.doubts_unseen, network.is_local):
        switch.fill_(True)
    views = [make_views(x, recipe, run.folder, run.checkpoint.on_step) for x in run.series]
    return Trained(fit(HistorySampler(run.series, views, recipe), network, run.checkpoint))


def fit(sampler: HistorySampler, network: Corrector, checkpoint: Checkpoint) -> Corrector:
    """Changes `network` itself, and returns it on the CPU."""
    recipe, device = sampler.recipe, best_device()
    network.to(device).train()
    footprint_cells = max(each.footprint_cells for each in sampler.series)
    parent = deepcopy(network)
    shares_footprints = any(footprint_cells) and network.head.weight.any()
    # With nothing to show the field behind measured cells, their estimate stays as it was.
    keeps_best = network.has_best.item() and not sampler.has_sources
    network.has_best.fill_(keeps_best or sampler.has_sources)
    optimiser = CompletorOptimiser(network, Rates(recipe.rate, recipe.rate / 6, _MOMENTUM))
    for step in checkpoint.steps(STAGE, recipe.steps, (network, *optimiser.parts)):
        batch = sampler.draw(np.random.default_rng([recipe.seed, 0, step]))
        value, sigma = predict(network, batch)
        if shares_footprints or keeps_best:
            moved, widened = _distances_from(parent, batch, value, sigma)
        if shares_footprints:
            # Noisy footprints show neither finer detail nor the true error. So they are compared
            # with the fill's means, and the rest stays as in the parent.
            means = _footprint_means(value, footprint_cells)
            loss = _value_loss(batch, means, recipe) + (_TETHER * moved + widened).mean()
        else:
            loss = _value_loss(batch, value, recipe) + _sigma_loss(batch, value, sigma)
        if keeps_best:
            loss = loss + ((moved + widened) * batch.features.measured).mean()
        if not loss.isfinite():
            raise ModelError(f"training diverged at step {step}")
        left = (1 - step / recipe.steps) / _DECAY_SHARE
        optimiser.step(loss, min((step + 1) / _WARM_UP_STEPS, 1, left))
    return network.cpu().eval()


def predict(network: Corrector, batch: Batch) -> tuple[Tensor, Tensor]:
    features = network.analogues(batch.features, batch.earlier)
    with mixed_precision(batch.truth.device):
        value, sigma = network(features, batch.reduced_prior)
    return value, sigma


def _value_loss(batch: Batch, value: Tensor, recipe: HistoryRecipe) -> Tensor:
    scored, unit = _scored(batch), batch.unit[:, None, None]
    error = (value - batch.truth.nan_to_num(0.0)) * scored / unit
    # Without this division, a few polluted tiles would set the direction of every step.
    balanced = error / (batch.features.spread / unit + 0.25).sqrt()
    # Most of the error is broad and unpredictable. Extra weight on the detail leaves the optimum
    # the same, and reaches it sooner.
    detail = balanced - local_mean(balanced, scored, _DETAIL_CELLS, 0, 1e-3)
    fine = 2 * functional.huber_loss(detail, torch.zeros_like(detail), "none", recipe.detail_limit)
    plain = balanced.square() + recipe.absolute_weight * error.abs()
    return 0.4 * _mean(batch, plain + recipe.detail_weight * fine)


def _sigma_loss(batch: Batch, value: Tensor, sigma: Tensor) -> Tensor:
    sigmas = (value.detach() - batch.truth.nan_to_num(0.0)) / sigma
    return _mean(batch, sigma.log() + _FREEDOM / 2 * (sigmas.square() / _FREEDOM).log1p())


def _distances_from(
    parent: Corrector, batch: Batch, value: Tensor, sigma: Tensor
) -> tuple[Tensor, Tensor]:
    """Gives the squared change in each cell's value, and in the logarithm of its sigma."""
    with torch.no_grad():
        old_value, old_sigma = predict(parent, batch)
    moved, widened = (value - old_value) / batch.features.spread, (sigma / old_sigma).log()
    return moved.square(), widened.square()


def _footprint_means(value: Tensor, footprint_cells: tuple[int, int]) -> Tensor:
    """Averages the fill over every position of a footprint that contains the cell."""
    down, across = (cells / 4 for cells in footprint_cells)
    return blur(value, down, across) / blur(torch.ones_like(value[:1]), down, across)


def _scored(batch: Batch) -> Tensor:
    return (~batch.truth.isnan() & batch.has_spread).float()


def _mean(batch: Batch, losses: Tensor) -> Tensor:
    """The factor of 4 is there because about a quarter of the cells are scored."""
    return 4 * (losses * _scored(batch) * batch.weight).mean()


HISTORY = ModelKind(
    name="history",
    architecture="history-4",
    description="An interpolation with earlier days, corrected by a U-Net",
    new_network=Corrector,
    as_model=as_model,
    options=("from", "smooth", "finish"),
    make_recipe=recipe_for,
    train=train,
    fine_tuning=FINE_TUNING,
)
