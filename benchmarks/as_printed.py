"""The paper's layers run as printed: in fp32, with the reducer on every tile."""

import torch
from torch import Tensor
from torch.nn import functional

from models import PRIOR_ZOOM, TILE_CELLS
from models.device import best_device
from models.paper.discriminator import resnet18
from models.paper.examples import PaperRecipe
from models.paper.model import PaperNetworks

BATCH_TILES = PaperRecipe.places_per_step * PaperRecipe.days_per_place


class AsPrinted:
    """Each method handles one batch of random tiles."""

    def __init__(self) -> None:
        with best_device():
            self.networks, self.discriminator = PaperNetworks(), resnet18()
            self.tiles, chances = torch.rand(2, BATCH_TILES, 1, TILE_CELLS, TILE_CELLS)
            self.priors = torch.rand(BATCH_TILES, 3, *[TILE_CELLS * PRIOR_ZOOM] * 2)
        self.gaps = chances.round()
        self.completing, self.judging = (
            torch.optim.Adam(each.parameters()) for each in (self.networks, self.discriminator)
        )

    def fill(self) -> float:
        self.networks.eval()
        with torch.no_grad():
            return self._forward()[0].sum().item()

    def learn(self, is_adversarial: bool) -> float:
        self.networks.train()
        value, reduced = self._forward()
        loss = ((value - self.tiles) * self.gaps).square().mean()
        if is_adversarial:
            filled = torch.where(self.gaps > 0, value, self.tiles)
            real, fake = (torch.cat([x, reduced.detach()], 1) for x in (self.tiles, filled))
            logits = torch.cat([-self.discriminator(real), self.discriminator(fake.detach())])
            _step(self.judging, functional.softplus(logits).mean())
            loss = loss + functional.softplus(-self.discriminator(fake)).mean()
        return _step(self.completing, loss)

    def _forward(self) -> tuple[Tensor, Tensor]:
        reduced, completor = self.networks.reducer(self.priors), self.networks.completor
        inputs = torch.cat([self.tiles * (1 - self.gaps), self.gaps, reduced], 1)
        return completor.decoder(completor.encoder(inputs)), reduced


def _step(optimiser: torch.optim.Optimizer, loss: Tensor) -> float:
    """Reading the loss waits for a GPU to finish."""
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()
    return loss.item()
