"""Tries changes to the default model with a whole region held out, the one most like Morocco.

usage: python -m benchmarks.held_out TRAINING_FOLDER START.safetensors

The weights to start from must not have seen that region.
"""

import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.ablations import NoAnalogues
from models import registry
from models.history.analogues import EarlierDays
from models.history.examples import HistorySampler
from models.history.features import Features, Past, Weighted
from models.history.memory import HISTORY_DAYS
from models.history.model import reduce_prior
from models.history.network import WIDTHS, Corrector
from models.history.recipe import CONTINUING_RATE, FINISHING
from models.history.training import fit
from models.history.views import make_views
from models.training.checkpoint import Checkpoint
from models.training.series import Series
from models.training.simulation import GOME2, View, enlarge, through_footprints
from pipeline.home.inputs import Options
from pipeline.learn.series import Prior, of_file
from pipeline.learn.training import spool_series

HELD_OUT = "maghreb"
RECIPE = replace(FINISHING, steps=1000, seed=3, rate=CONTINUING_RATE)


@dataclass(frozen=True)
class Row:
    name: str
    has_analogues: bool = False
    pictures: tuple[str, ...] = ()
    steps: int = RECIPE.steps


ROWS = [
    Row("The start, trained on Asia alone", steps=0),
    Row("Five regions"),
    Row("Five regions, analogue days", has_analogues=True),
    Row("Five regions, night lights", pictures=("night-lights.tif",)),
    Row("Five regions, those and the daytime picture", pictures=("night-lights.tif", "prior.tif")),
]


def errors(
    network: Corrector, series: Series, view: View, every: int, history_days: int
) -> Iterator[Tensor]:
    """Hides each day under another's gaps, and yields the errors in the hidden cells."""
    random, numbers, prior = np.random.default_rng(0), series.day_numbers, None
    if series.prior is not None:
        prior = torch.from_numpy(reduce_prior(series.prior))[None]
        prior = functional.interpolate(prior, view.shown.shape[1:], mode="bilinear")
    for day in range(60, len(numbers), every):
        cover = np.isnan(view.shown[None, random.integers(len(numbers))])
        example = view.under(cover, np.array([day]), np.s_[:, :], random)
        earlier = slice(max(day - HISTORY_DAYS, 0), day)
        ages = torch.from_numpy(numbers[None, day] - numbers[None, earlier])
        history = Weighted.of(torch.tensor(view.shown[earlier])), ages * (ages <= history_days)
        if np.isfinite(example.shown).any():
            features = Features.of(torch.from_numpy(example.shown), Past.of(*history))
            value, _ = network(network.analogues(features, EarlierDays.of(*history)), prior)
            yield (value - torch.from_numpy(example.hidden))[np.isfinite(example.hidden)]


@torch.no_grad()
def scores(network: Corrector, series: Series) -> Iterator[str]:
    fine = enlarge(torch.tensor(series.no2)[:, None], (series.shape[0] // 2, series.shape[1] // 2))
    random = np.random.default_rng(5)
    shown = torch.cat([through_footprints(day[None], random) for day in fine])
    own = View(series.no2, series.no2)
    gome2 = View(shown[:, 0].numpy(), fine[:, 0].numpy(), instrument=GOME2)
    for trials in ((own, 2, HISTORY_DAYS), (gome2, 1, HISTORY_DAYS), (own, 4, 0)):
        error = torch.cat(list(errors(network, series, *trials)))
        yield f"{error.abs().mean():.3f} / {error.square().mean():.3f}"


def main(training: Path, start: Path, folder: Path) -> None:
    series, grids = {}, {}
    for path in [training / "no2.nc", *sorted(training.glob("*/no2.nc"))]:
        with of_file(path, Options()) as daily:
            series[path.parent] = spool_series(daily, folder, lambda *_: None)
            grids[path.parent] = daily.grid
    regions = [x for x in series if x.name != HELD_OUT]
    views = [make_views(series[x], RECIPE, folder, lambda *_: None) for x in regions]
    print("| | TROPOMI | Through GOME-2 | TROPOMI, no history |\n|---|---|---|---|")
    for row in ROWS:
        network, shown = registry.load_network(start), dict(series)
        if row.pictures:
            for x, grid in grids.items():
                bands = np.concatenate([Prior.read(x / name, grid).rgb for name in row.pictures])
                shown[x] = replace(series[x], prior=bands)
            network.prior_stem = nn.Conv2d(len(bands) + 1, WIDTHS[0], 1, bias=False)
            nn.init.zeros_(network.prior_stem.weight)
        if not row.has_analogues:
            network.analogues = NoAnalogues()
        sampler = HistorySampler(
            [shown[x] for x in regions], views, replace(RECIPE, steps=row.steps)
        )
        checkpoint = Checkpoint(folder / "checkpoints", row.name, lambda *_: None)
        fit(sampler, network, checkpoint)
        checkpoint.clear()
        print(f"| {row.name} | {' | '.join(scores(network, shown[training / HELD_OUT]))} |")


if __name__ == "__main__":
    with TemporaryDirectory() as temporary:
        main(*map(Path, (*sys.argv[1:], temporary)))
