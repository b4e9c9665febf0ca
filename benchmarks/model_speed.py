"""The paper's model for each tile, beside its layers run as printed: fp32, a reducer every time."""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.processes import Cost, print_table
from benchmarks.simulated import FIRST_DAY, simulated_day
from models import weights
from models.device import best_device
from models.interface import PRIOR_ZOOM, TILE_CELLS, UNIT_MOLECULES_CM2, Measurements, complete
from models.paper.discriminator import resnet18
from models.paper.networks import PaperNetworks
from models.training.checkpoint import Checkpoint
from models.training.examples import Sampler
from models.training.loop import train
from models.training.recipe import Recipe
from models.training.series import Series
from pipeline import days
from pipeline.grid import MOROCCO

DAYS, STEPS = 32, 60
BATCH_TILES = Recipe.places_per_step * Recipe.days_per_place


class AsPrinted(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        networks = PaperNetworks()
        self.reducer = networks.reducer
        self.completor = nn.Sequential(networks.completor.encoder, networks.completor.decoder)

    def forward(self, tiles: Tensor, gaps: Tensor, priors: Tensor) -> tuple[Tensor, Tensor]:
        reduced = self.reducer(priors)
        return self.completor(torch.cat([tiles * (1 - gaps), gaps, reduced], 1)), reduced


def per_tile(work: Callable[[], object], tiles: int) -> Cost:
    """The best of five, after one to warm up."""
    seconds = []
    for _ in range(6):
        start = time.perf_counter()
        work()
        torch.get_device_module(best_device()).synchronize()
        seconds.append(time.perf_counter() - start)
    return Cost(min(seconds[1:]) / tiles)


def printed_costs() -> Iterator[Cost]:
    """Of filling, of a step on squared error, and of an adversarial one."""
    with best_device():
        networks, discriminator = AsPrinted(), resnet18()
        tiles, chances = torch.rand(2, BATCH_TILES, 1, TILE_CELLS, TILE_CELLS)
        priors = torch.rand(BATCH_TILES, 3, *[TILE_CELLS * PRIOR_ZOOM] * 2)
    gaps = chances.round()
    completing, judging = (torch.optim.Adam(x.parameters()) for x in (networks, discriminator))

    def step(is_adversarial: bool) -> None:
        value, reduced = networks(tiles, gaps, priors)
        loss = ((value - tiles) * gaps).square().mean()
        if is_adversarial:
            filled = torch.where(gaps > 0, value, tiles)
            real, fake = (torch.cat([x, reduced.detach()], 1) for x in (tiles, filled))
            judging.zero_grad()
            logits = torch.cat([-discriminator(real), discriminator(fake.detach())])
            functional.softplus(logits).mean().backward()
            judging.step()
            loss = loss + functional.softplus(-discriminator(fake)).mean()
        completing.zero_grad()
        loss.backward()
        completing.step()

    with torch.no_grad():
        filling = per_tile(lambda: networks.eval()(tiles, gaps, priors), BATCH_TILES)
    yield filling
    networks.train()
    yield per_tile(lambda: step(False), BATCH_TILES)
    yield per_tile(lambda: step(True), BATCH_TILES)


def training_cost(sampler: Sampler, recipe: Recipe) -> Cost:
    """Of the loop that `train` runs, its sampling included, less its first steps."""
    times: list[float] = []
    with TemporaryDirectory() as folder:
        checkpoint = Checkpoint(Path(folder), "", lambda *_: times.append(time.perf_counter()))
        train(sampler, replace(recipe, steps=STEPS, pretraining_steps=1), checkpoint)
    return Cost(float(np.diff(times[10:-1]).mean()) / BATCH_TILES)


def compare() -> Iterator[tuple[str, Cost, Cost]]:
    with TemporaryDirectory() as folder:
        period = days.between(FIRST_DAY, FIRST_DAY + (DAYS - 1) * days.ONE_DAY)
        seen = Measurements.stack([simulated_day(day, Path(folder, "a")) for day in period])
    rgb = np.random.default_rng(0).random((3, *MOROCCO.for_prior.shape), np.float32)
    model, printed = weights.load(weights.find("paper")), printed_costs()
    reduced, gaps = model.reduce_prior(rgb), np.isnan(seen.no2)
    damaged = sum(gaps[:, *box].any((1, 2)).sum() for box in MOROCCO.tiles)
    yield "Filling", per_tile(lambda: complete(model, seen, reduced), damaged), next(printed)
    masks = np.concatenate([gaps[:, *box] for box in MOROCCO.tiles])
    sampler = Sampler(Series(seen.no2 / UNIT_MOLECULES_CM2, rgb, MOROCCO.lat_step), masks)
    yield (
        "Training, squared error",
        training_cost(sampler, Recipe(adversarial_weight=0)),
        next(printed),
    )
    yield "Training, adversarial", training_cost(sampler, Recipe()), next(printed)


def main() -> None:
    print(f"On {best_device()}, {torch.get_num_threads()} thread(s).\n")
    print_table(compare())
