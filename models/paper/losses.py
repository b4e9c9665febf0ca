"""One batch through the reducer and completor, and what each network is marked on."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import softplus

from models.device import mixed_precision
from models.paper.examples import Examples
from models.paper.networks import NO_PRIOR, PaperNetworks
from models.paper.scaling import Scaled, scale


@dataclass(frozen=True)
class Attempt:
    """Tensors of shape (tiles, 1, rows, columns). `truth` is NaN where it is not scored."""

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
        """Squared error over the hidden cells, and the likelihood that trains the error head."""
        scored = self.truth.isfinite()
        error = self.value - self.truth.nan_to_num(0.0)
        likelihood = self.sigma.log() + 0.5 * (error.detach() / self.sigma).square()
        # Without the division, a few polluted tiles would set the direction of every step.
        squared_error = error.square() / self.scaled.spread
        return ((squared_error + likelihood) * scored).sum() / scored.sum().clamp(min=1)

    def real_and_completed(self, count: int) -> tuple[Tensor, Tensor]:
        """What the discriminator sees of `count` tiles: each one twice, beside its reduced prior.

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
    """Cross-entropy. Both go in one batch, or batch norm would tell them apart."""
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
