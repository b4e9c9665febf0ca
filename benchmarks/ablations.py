"""What each part of the history model is worth, on days and ground that training held out.

usage: python -m benchmarks.ablations TRAINING_FOLDER WORK_FOLDER [STEPS]

TRAINING_FOLDER holds no2.nc and prior.tif. Rows whose scores are in WORK_FOLDER are not run again.
No row has analogue days, which `benchmarks.held_out` tries.
"""

import json
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from benchmarks.accuracy import Forgetful
from benchmarks.trunks import ScasNet, with_attention
from models.baselines import Barnes
from models.history.analogues import ANALOGUES, EarlierDays
from models.history.examples import Batch, HistorySampler
from models.history.features import Features
from models.history.network import Corrector
from models.history.prediction import as_model
from models.history.recipe import HistoryRecipe
from models.history.training import fit
from models.history.views import Views, make_views
from models.interface import Model
from models.training.checkpoint import Checkpoint
from models.training.series import Series, training_part
from models.training.validation import ValidationSet, validation_sets
from pipeline.home.inputs import Options
from pipeline.learn.series import Prior, of_file
from pipeline.learn.training import spool_series

STEPS = 1200
SHORT_HISTORIES_DAYS = {"One week": 7, "No history": 0}
# The anomalies and day counts of the shorter memories.
RECENT_CHANNELS = [4, 5, 6, 7, 14, 15, 16, 17]


class NoAnalogues(nn.Module):
    def forward(self, features: Features, _: EarlierDays) -> Features:
        return replace(features, analogues=torch.zeros_like(features.channels[:, : 2 * ANALOGUES]))


class WithoutRecentDays(Corrector):
    def forward(self, features: Features, reduced_prior: Tensor | None) -> tuple[Tensor, Tensor]:
        blank = torch.tensor(RECENT_CHANNELS)
        anomalies = features.anomalies.index_fill(1, blank[:4], 0)
        channels = features.channels.index_fill(1, blank, 0)
        return super().forward(
            replace(features, anomalies=anomalies, channels=channels), reduced_prior
        )


class QuarterTurns(HistorySampler):
    """Turns half of the batches by a quarter."""

    def draw(self, random: np.random.Generator) -> Batch:
        batch = super().draw(random)
        if random.integers(2):
            return batch
        features = Features(*(maps.rot90(1, (-2, -1)) for maps in vars(batch.features).values()))
        truth, weight = (maps.rot90(1, (-2, -1)) for maps in (batch.truth, batch.weight))
        return replace(batch, features=features, truth=truth, weight=weight)


def with_trunk(trunk: nn.Module) -> Corrector:
    network = Corrector()
    network.trunk = trunk.to(memory_format=torch.channels_last)
    return network


@dataclass(frozen=True)
class Row:
    name: str
    changes: dict[str, float] = field(default_factory=dict)
    network: Callable[[], Corrector] = Corrector
    sampler: type[HistorySampler] = HistorySampler


ROWS = [
    Row("The plain U-Net"),
    Row("Another seed", {"seed": 1}),
    Row("The prior as an input", {"prior_share": 0.7}),
    Row("Trunk: ScasNet", network=lambda: with_trunk(ScasNet())),
    Row("Trunk: U-Net with attention", network=lambda: with_trunk(with_attention())),
    Row("Polluted ground: not rebalanced", {"variance_power": 0, "plume_share": 0}),
    Row("Polluted ground: drawn more often only", {"plume_share": 0}),
    Row("Polluted ground: that and rotated copies", {"plume_share": 0}, sampler=QuarterTurns),
    Row("No GOME-2 views or other instruments", {"gome2_share": 0, "other_instrument_share": 0}),
    Row("No short histories", {"short_history_share": 0}),
    Row("No recent days or weekday", network=WithoutRecentDays),
    Row("No tiles over 64 cells", {"wide_share": 0}),
    Row("No stress on detail", {"detail_weight": 0}),
]


def make_sets(whole: Series, views: Views) -> dict[str, ValidationSet]:
    own, gome2, plumes = (
        validation_sets(whole, views[x]) for x in ("measured", "GOME-2", "plumes")
    )
    # The east of the training year is clean sea.
    west = np.s_[:, : whole.shape[1] * 5 // 9]
    ground = own["unseen ground"]
    fewer = replace(ground, days=ground.days[::2])
    return {
        "Later days": replace(own["later days"], box=west),
        "Unseen ground": ground,
        "GOME-2": replace(gome2["unseen ground"], days=fewer.days),
        "One week": fewer,
        "No history": fewer,
        "Plumes": replace(plumes["unseen ground"], days=fewer.days),
    }


def trained(
    row: Row, sampler: HistorySampler, folder: Path
) -> Iterator[tuple[str, Callable[[ValidationSet], Model]]]:
    """The first row also gives the running mean of its weights."""
    torch.manual_seed(sampler.recipe.seed)
    network: nn.Module = row.network()
    network.analogues = NoAnalogues()
    average = AveragedModel(network, multi_avg_fn=get_ema_multi_avg_fn(0.99))

    def on_step(*_: object) -> None:
        if row is ROWS[0]:
            average.update_parameters(network)

    checkpoint = Checkpoint(folder / "row.checkpoints", f"{row.name} {sampler.recipe}", on_step)
    fit(sampler, network, checkpoint)
    checkpoint.clear()
    if row is ROWS[0]:
        yield "Weights averaged", lambda _: as_model(average.module)
    yield row.name, lambda _: as_model(network)


def barnes(each: ValidationSet) -> Model:
    is_gome2 = each.view.shown is not each.view.truth
    return Barnes((24, 10) if is_gome2 else (8, 3, 1))


def table(scores: dict[str, dict[str, dict[str, float]]]) -> str:
    """MAE / MSE, and for the later days the MAE in polluted cells too."""
    titles = list(next(iter(scores.values())))
    lines = [["", *titles, "Later days, polluted"], ["---"] * (len(titles) + 2)]
    for name, row in scores.items():
        pairs = (f"{x['mae']:.3f} / {x['mse']:.3f}" for x in row.values())
        lines.append([name, *pairs, f"{row['Later days'].get('mae_polluted', np.nan):.3f}"])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def main(training: Path, folder: Path, steps: int = STEPS, rows: list[Row] = ROWS) -> str:
    base, kept = HistoryRecipe(steps, prior_share=0, smooth=True), folder / "scores.json"
    scores = json.loads(kept.read_text()) if kept.exists() else {}
    with of_file(training / "no2.nc", Options()) as file:
        daily = replace(file, prior=Prior.read(training / "prior.tif", file.grid))
        folder.mkdir(parents=True, exist_ok=True)
        whole = spool_series(daily, folder, lambda *_: None)
    series = training_part(whole)
    views = make_views(series, base, folder, lambda *_: None)
    # Another seed, so that the plumes and noise of the validation are new too.
    sets = make_sets(whole, make_views(whole, replace(base, seed=99), folder, lambda *_: None))

    def score(name: str, model: Callable[[ValidationSet], Model], has_prior: bool = False) -> None:
        scores[name] = {}
        for title, each in sets.items():
            tried = model(each)
            if title in SHORT_HISTORIES_DAYS:
                tried = Forgetful(tried, SHORT_HISTORIES_DAYS[title])
            scores[name][title] = each.score(tried, whole.prior if has_prior else None)
        kept.write_text(json.dumps(scores))
        print(time.strftime("%T"), table(scores).splitlines()[-1], file=sys.stderr)

    for row in (row for row in rows if row.name not in scores):
        recipe = replace(base, **row.changes)
        for name, model in trained(row, row.sampler([series], [views], recipe), folder):
            score(name, model, recipe.prior_share > 0)
    score("Barnes interpolation", barnes)
    score("Untrained: the interpolation alone", lambda _: as_model(Corrector()))
    return table(scores)


if __name__ == "__main__":
    print(main(*map(Path, sys.argv[1:3]), *map(int, sys.argv[3:])))
