"""The paper's first phase: squared error over the hidden cells."""

import math
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from models.device import best_device, has_bfloat16
from models.paper.networks import NO_PRIOR, PaperNetworks
from models.paper.scaling import scale
from models.training.examples import Examples, Series, draw

_CHECKPOINT_STEPS = 100
_WARM_UP_STEPS = 100
# A batch covers few places, so its statistics are noisy. The last steps use the running ones,
# as filling does.
_FROZEN_NORM_SHARE = 0.25


@dataclass(frozen=True)
class Recipe:
    steps: int
    seed: int
    gome2_share: float
    places_per_step: int = 4
    days_per_place: int = 4
    learning_rate: float = 2e-3
    no_prior_share: float = 0.3


def train(
    series: Series, recipe: Recipe, checkpoint: Path, on_step: Callable[[int], None]
) -> PaperNetworks:
    """Train from scratch, or from `checkpoint` if it was left by the same recipe and data."""
    device = best_device()
    torch.manual_seed(recipe.seed)
    networks = PaperNetworks().to(device)
    optimiser = torch.optim.AdamW(networks.parameters(), weight_decay=0.05)
    run = asdict(recipe) | {"data": [_checksum(series.no2), _checksum(series.prior)]}
    first_step = 0
    if checkpoint.exists() and (saved := torch.load(checkpoint, device))["run"] == run:
        networks.load_state_dict(saved["networks"])
        optimiser.load_state_dict(saved["optimiser"])
        first_step = saved["steps_done"]
    for step in range(first_step, recipe.steps):
        networks.train(step < recipe.steps * (1 - _FROZEN_NORM_SHARE))
        optimiser.param_groups[0]["lr"] = _learning_rate(recipe, step)
        optimiser.zero_grad()
        random = np.random.default_rng([recipe.seed, step])
        torch.autograd.backward(_loss(networks, series, recipe, random, device))
        _clip_gradients(networks)
        optimiser.step()
        if (step + 1) % _CHECKPOINT_STEPS == 0:
            state = {"networks": networks.state_dict(), "optimiser": optimiser.state_dict()}
            partial = checkpoint.with_name(f"{checkpoint.name}.partial")
            torch.save(state | {"run": run, "steps_done": step + 1}, partial)
            partial.replace(checkpoint)
        on_step(step + 1)
    return networks.cpu().eval()


def _loss(
    networks: PaperNetworks,
    series: Series,
    recipe: Recipe,
    random: np.random.Generator,
    device: torch.device,
) -> Tensor:
    places = [
        draw(series, recipe.days_per_place, random.random() < recipe.gome2_share, random)
        for _ in range(recipe.places_per_step)
    ]
    scaled = scale(torch.cat([place.seen for place in places]).to(device))
    truth = torch.cat([place.hidden for place in places]).to(device)
    with torch.autocast(device.type, torch.bfloat16, enabled=has_bfloat16(device)):
        reduced = _reduced_priors(networks, places, recipe, random, device)
        outputs = networks.completor(scaled.network_input(reduced))
    hidden = truth.isfinite()
    value, sigma = (each[hidden] for each in scaled.restore(*outputs))
    error = value - truth[hidden]
    likelihood = sigma.log() + 0.5 * (error.detach() / sigma).square()
    # Without the division, a few polluted crops would set the direction of every step.
    squared_error = error.square() / scaled.spread[hidden]
    loss: Tensor = (squared_error + likelihood).sum() / hidden.sum().clamp(min=1)
    return loss


def _reduced_priors(
    networks: PaperNetworks,
    places: list[Examples],
    recipe: Recipe,
    random: np.random.Generator,
    device: torch.device,
) -> Tensor:
    pictures = [place.prior for place in places if place.prior is not None]
    if not pictures:
        return torch.tensor(NO_PRIOR, device=device)
    reduced = networks.reduce(torch.cat(pictures).to(device))
    reduced = reduced.repeat_interleave(recipe.days_per_place, 0)
    dropped = torch.from_numpy(random.random((len(reduced), 1, 1, 1)) < recipe.no_prior_share)
    return reduced.masked_fill(dropped.to(device), NO_PRIOR)


def _clip_gradients(networks: PaperNetworks) -> None:
    """Clip the error head apart, so that its loss does not shrink the other layers' steps."""
    for of_head in (True, False):
        group = [x for name, x in networks.named_parameters() if ("error_head" in name) == of_head]
        torch.nn.utils.clip_grad_norm_(group, 1.0)


def _learning_rate(recipe: Recipe, step: int) -> float:
    warm_up = min((step + 1) / _WARM_UP_STEPS, 1.0)
    return recipe.learning_rate * warm_up * (1 + math.cos(math.pi * step / recipe.steps)) / 2


def _checksum(maps: Tensor | None) -> float | None:
    return None if maps is None else float(maps.nansum(dtype=torch.float64))
