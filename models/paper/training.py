"""The paper's Algorithm 1: the completor alone, the discriminator alone, then both in turn."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import softplus

from models.device import best_device, mixed_precision
from models.errors import ModelError
from models.paper.discriminator import DiscriminatorOptimiser, resnet18
from models.paper.examples import Examples, PaperRecipe, Sampler
from models.paper.masks import make_bank
from models.paper.model import NO_PRIOR, PaperModel, PaperNetworks, Scaled, scale
from models.training.checkpoint import Checkpoint
from models.training.kind import ModelKind, Trained, TrainingRun
from models.training.optimiser import CompletorOptimiser, Rates, cosine_share

STAGE = "Completor"

_COMPLETOR_RATES = Rates(muon=0.01, adam=2e-3, muon_momentum=0.95)
_WARM_UP_STEPS = 30
# A batch covers few places, so its statistics are noisy. The last steps use the running ones,
# as filling does.
_FROZEN_NORM_SHARE = 0.25


@dataclass(frozen=True)
class Prediction:
    """The tensors are (tiles, 1, rows, columns). `truth` is NaN where it is not scored."""

    scaled: Scaled
    truth: Tensor
    reduced_prior: Tensor
    value: Tensor
    sigma: Tensor

    @classmethod
    def of(
        cls, networks: PaperNetworks, places: Sequence[Examples], without_prior: NDArray[np.bool_]
    ) -> Self:
        device = next(networks.parameters()).device
        scaled = scale(torch.cat([place.seen for place in places]).to(device))
        truth = torch.cat([place.hidden for place in places]).to(device)
        with mixed_precision(device):
            reduced = torch.full_like(truth, NO_PRIOR)
            if pictures := [place.prior for place in places if place.prior is not None]:
                reduced = networks.reduce(torch.cat(pictures).to(device))
                reduced = reduced.repeat_interleave(len(places[0].seen), 0)
                dropped = torch.from_numpy(without_prior).view(-1, 1, 1, 1).to(device)
                reduced = reduced.masked_fill(dropped, NO_PRIOR)
            outputs = networks.completor(scaled.network_input(reduced))
        return cls(scaled, truth, reduced, *scaled.restore(*outputs))

    def reconstruction_loss(self) -> Tensor:
        """Adds the hidden cells' squared error to the likelihood that trains the error head."""
        scored = self.truth.isfinite()
        error = self.value - self.truth.nan_to_num(0.0)
        likelihood = self.sigma.log() + 0.5 * (error.detach() / self.sigma).square()
        # Without the division, a few polluted tiles would set the direction of every step.
        squared_error = error.square() / self.scaled.spread
        return ((squared_error + likelihood) * scored).sum() / scored.sum().clamp(min=1)

    def real_and_completed(self, count: int) -> tuple[Tensor, Tensor]:
        """Gives the discriminator `count` tiles, real and completed, with their reduced prior.

        The two differ only in the scored cells, so their gaps cannot tell them apart. No gradient
        goes from here to the reducer.
        """
        scaled, every = self.scaled, max(len(self.truth) // count, 1)
        real, completed = (
            torch.where(self.truth.isfinite(), (no2 - scaled.level) / scaled.spread, scaled.anomaly)
            for no2 in (self.truth, self.value)
        )
        frozen = self.reduced_prior.detach()
        return torch.cat([real, frozen], 1)[::every], torch.cat([completed, frozen], 1)[::every]


def discriminator_loss(discriminator: nn.Module, real: Tensor, completed: Tensor) -> Tensor:
    """Real and completed tiles go in one batch, or batch norm would tell them apart."""
    discriminator.train()
    of_real, of_completed = _logits(discriminator, torch.cat([real, completed.detach()])).chunk(2)
    return (softplus(-of_real) + softplus(of_completed)).mean() / 2


def adversarial_loss(discriminator: nn.Module, completed: Tensor) -> Tensor:
    discriminator.eval()
    return softplus(-_logits(discriminator, completed)).mean()


def _logits(discriminator: nn.Module, tiles: Tensor) -> Tensor:
    with mixed_precision(tiles.device):
        logits: Tensor = discriminator(tiles.contiguous(memory_format=torch.channels_last)).float()
    return logits


class Phase(Enum):
    COMPLETOR = auto()
    DISCRIMINATOR = auto()
    BOTH = auto()


def schedule(recipe: PaperRecipe) -> list[tuple[Phase, int]]:
    """Lists each step's phase, and how many updates the completor has had before it."""
    alone = (
        min(recipe.pretraining_steps, recipe.steps) if recipe.adversarial_weight else recipe.steps
    )
    joint = [(Phase.BOTH, done) for done in range(alone, recipe.steps)]
    second = [(Phase.DISCRIMINATOR, alone)] * alone if joint else []
    return [(Phase.COMPLETOR, done) for done in range(alone)] + second + joint


def train(run: TrainingRun, recipe: PaperRecipe) -> Trained:
    bank = make_bank(run.series, recipe, run.checkpoint)
    torch.manual_seed(recipe.seed)
    networks = PaperNetworks()
    samplers = [Sampler(series, bank.masks) for series in run.series]
    fit(networks, resnet18(), samplers, recipe, run.checkpoint)
    return Trained(networks, {"masks": bank.describe()}, {"masks": bank.sheets()})


def fit(
    networks: PaperNetworks,
    discriminator: nn.Module,
    samplers: Sequence[Sampler],
    recipe: PaperRecipe,
    checkpoint: Checkpoint,
) -> PaperNetworks:
    """Changes `networks` itself, and returns it on the CPU."""
    networks.to(best_device())
    discriminator.to(best_device()).to(memory_format=torch.channels_last)
    completing = CompletorOptimiser(networks, _COMPLETOR_RATES)
    judging = DiscriminatorOptimiser(discriminator)
    steps = schedule(recipe)
    parts = (networks, discriminator, *judging.parts, *completing.parts)
    for step in checkpoint.steps(STAGE, len(steps), parts):
        phase, done = steps[step]
        learning = phase is not Phase.DISCRIMINATOR
        networks.train(learning and done < recipe.steps * (1 - _FROZEN_NORM_SHARE))
        # The seed is the completor's own count, so the second phase does not shift its examples.
        random = np.random.default_rng([recipe.seed, learning, done if learning else step])
        with torch.set_grad_enabled(learning):
            prediction = _predict(networks, samplers, recipe, random)
        loss = prediction.reconstruction_loss()
        if phase is not Phase.COMPLETOR:
            real, completed = prediction.real_and_completed(recipe.judged_per_step)
            judging.step(discriminator_loss(discriminator, real, completed))
        if phase is Phase.BOTH:
            loss = loss + recipe.adversarial_weight * adversarial_loss(discriminator, completed)
        if not loss.isfinite():
            raise ModelError(f"training diverged at step {step}; try a lower --adversarial-weight")
        if learning:
            completing.step(loss, cosine_share(done, recipe.steps, _WARM_UP_STEPS))
    return networks.cpu().eval()


def _predict(
    networks: PaperNetworks,
    samplers: Sequence[Sampler],
    recipe: PaperRecipe,
    random: np.random.Generator,
) -> Prediction:
    cells, places = np.array([each.series.no2.size for each in samplers]), []
    (aside,) = random.spawn(1)
    for chosen in aside.choice(len(cells), recipe.places_per_step, p=cells / cells.sum()):
        as_gome2 = random.random() < recipe.gome2_share
        examples = samplers[int(chosen)].draw(recipe.days_per_place, as_gome2, random)
        places.append(examples.disguised(aside) if recipe.disguise else examples)
    without_prior = random.random(len(places) * recipe.days_per_place) < recipe.no_prior_share
    return Prediction.of(networks, places, without_prior)


def _recipe(options: Mapping[str, Any], is_coarse: bool) -> PaperRecipe:
    return replace(PaperRecipe(gome2_share=0) if is_coarse else PaperRecipe(), **options)


PAPER = ModelKind(
    name="paper",
    architecture="paper-1",
    description="The reducer and completor of Zaytar and El Amrani (2021)",
    new_network=PaperNetworks,
    as_model=PaperModel,
    options=("adversarial_weight", "masks", "mask_steps"),
    make_recipe=_recipe,
    train=train,
)
