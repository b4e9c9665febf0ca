"""The paper's Algorithm 1: the completor alone, the discriminator alone, then both in turn."""

import math
from collections.abc import Callable
from enum import Enum, auto

import numpy as np
import torch
from torch import nn

from models.device import best_device
from models.errors import ModelError
from models.paper.discriminator import DiscriminatorOptimiser, resnet18
from models.paper.examples import Sampler
from models.paper.losses import Attempt, adversarial_loss, discriminator_loss
from models.paper.networks import PaperNetworks
from models.paper.recipe import Recipe
from models.training.checkpoint import Checkpoint
from models.training.optimiser import CompletorOptimiser, Rates

STAGE = "Completor"

_COMPLETOR_RATES = Rates(muon=0.01, adam=2e-3, muon_momentum=0.95)
_WARM_UP_STEPS = 30
# A batch covers few places, so its statistics are noisy. The last steps use the running ones,
# as filling does.
_FROZEN_NORM_SHARE = 0.25


class Phase(Enum):
    COMPLETOR = auto()
    DISCRIMINATOR = auto()
    BOTH = auto()


def schedule(recipe: Recipe) -> list[tuple[Phase, int]]:
    """Each step's phase, and how many updates the completor has had before it."""
    alone = (
        min(recipe.pretraining_steps, recipe.steps) if recipe.adversarial_weight else recipe.steps
    )
    joint = [(Phase.BOTH, done) for done in range(alone, recipe.steps)]
    second = [(Phase.DISCRIMINATOR, alone)] * alone if joint else []
    return [(Phase.COMPLETOR, done) for done in range(alone)] + second + joint


def train(
    sampler: Sampler,
    recipe: Recipe,
    checkpoint: Checkpoint,
    new_networks: Callable[[], PaperNetworks] = PaperNetworks,
    new_discriminator: Callable[[], nn.Module] = resnet18,
) -> PaperNetworks:
    torch.manual_seed(recipe.seed)
    networks = new_networks().to(best_device())
    discriminator = new_discriminator().to(best_device(), memory_format=torch.channels_last)  # type: ignore[call-overload]
    completing = CompletorOptimiser(networks, _COMPLETOR_RATES)
    judging = DiscriminatorOptimiser(discriminator)
    steps = schedule(recipe)
    parts = (networks, discriminator, *judging.parts, *completing.parts)
    for step in checkpoint.steps(STAGE, len(steps), parts):
        phase, done = steps[step]
        learning = phase is not Phase.DISCRIMINATOR
        networks.train(learning and done < recipe.steps * (1 - _FROZEN_NORM_SHARE))
        # Keyed by the completor's own count, so that the second phase does not shift its examples.
        random = np.random.default_rng([recipe.seed, learning, done if learning else step])
        with torch.set_grad_enabled(learning):
            attempt = _attempt(networks, sampler, recipe, random)
        loss = attempt.reconstruction_loss()
        if phase is not Phase.COMPLETOR:
            real, completed = attempt.real_and_completed(recipe.judged_per_step)
            judging.step(discriminator_loss(discriminator, real, completed))
        if phase is Phase.BOTH:
            loss = loss + recipe.adversarial_weight * adversarial_loss(discriminator, completed)
        if not loss.isfinite():
            raise ModelError(f"training diverged at step {step}; try a lower --adversarial-weight")
        if learning:
            completing.step(loss, _share_of_rate(done, recipe.steps))
    return networks.cpu().eval()


def _attempt(
    networks: PaperNetworks, sampler: Sampler, recipe: Recipe, random: np.random.Generator
) -> Attempt:
    places = [
        sampler.draw(recipe.days_per_place, random.random() < recipe.gome2_share, random)
        for _ in range(recipe.places_per_step)
    ]
    without_prior = random.random(len(places) * recipe.days_per_place) < recipe.no_prior_share
    return Attempt.of(networks, places, without_prior)


def _share_of_rate(done: int, steps: int) -> float:
    return min((done + 1) / _WARM_UP_STEPS, 1.0) * (1 + math.cos(math.pi * done / steps)) / 2
