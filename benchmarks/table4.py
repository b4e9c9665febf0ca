"""The paper's Table 4 on real NO2: trains each row, scores it, and prints the tables.

usage: python -m benchmarks.table4 FOLDER_OF_CASES WORK_FOLDER

FOLDER_OF_CASES holds train/no2.nc, train/prior.tif and the cases. Rows whose weights are already in
WORK_FOLDER are not trained again, and an interrupted row resumes.
"""

import multiprocessing
import sys
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import safetensors.torch
import torch

from benchmarks.cases import CASES, open_case
from benchmarks.local_global import ContextDiscriminators, LocalGlobal
from benchmarks.patch_match import patch_match
from models import registry
from models.baselines import DayByDay
from models.paper.examples import PaperRecipe, Sampler
from models.paper.masks import make_bank
from models.paper.model import PaperModel
from models.paper.training import fit
from models.training.checkpoint import Checkpoint
from pipeline.core.files import replacing
from pipeline.fill.filler import Filler
from pipeline.home.inputs import Options
from pipeline.learn import report
from pipeline.learn.evaluation import Candidate, baseline_candidates, evaluate, plan_trials
from pipeline.learn.series import DailySeries, Prior, of_file
from pipeline.learn.training import spool_series, train

# The settings were chosen with days and ground held out. The cases are later than all of train/.
# They cover its ground too, so a model may remember places, as the paper's could.
RECIPE = PaperRecipe(hold_out=False, disguise=False)
PAPER = "Paper"
RESAMPLES = 2000


@dataclass(frozen=True)
class Row:
    name: str
    file: str
    recipe: PaperRecipe
    has_prior: bool = True
    is_local_global: bool = False

    def path(self, folder: Path) -> Path:
        return folder / f"{self.file}{registry.SUFFIX}"


def rows(recipe: PaperRecipe) -> list[Row]:
    """The slowest first, so that the cores finish together."""
    return [
        Row("LocalGlobal", "local-global", recipe, has_prior=False, is_local_global=True),
        Row("Paper, L2 alone", "l2-alone", replace(recipe, adversarial_weight=0)),
        Row(PAPER, "paper", recipe),
        Row("Paper, real masks", "real-masks", replace(recipe, masks="real")),
        Row("Paper, no prior", "no-prior", recipe, has_prior=False),
    ]


def train_row(cases: Path, folder: Path, row: Row) -> None:
    def on_step(stage: str, done: int, total: int) -> None:
        if done % 500 == 0:
            print(f"{row.name}: {stage} {done}/{total}", file=sys.stderr, flush=True)

    with of_file(cases / "train/no2.nc", Options()) as daily:
        prior = Prior.read(cases / "train/prior.tif", daily.grid) if row.has_prior else None
        if not row.is_local_global:
            series = replace(daily, prior=prior)
            train(registry.kinds()["paper"], row.recipe, [series], row.path(folder), on_step)
            return
        folder.mkdir(parents=True, exist_ok=True)
        series = spool_series(daily, folder, on_step)
    checkpoint = Checkpoint(folder / f"{row.file}.checkpoints", str(row.recipe), on_step)
    sampler = Sampler(series, make_bank([series], row.recipe, checkpoint).masks)
    torch.manual_seed(row.recipe.seed)
    made = fit(LocalGlobal(), ContextDiscriminators(), [sampler], row.recipe, checkpoint)
    with replacing(row.path(folder)) as partial_path:
        safetensors.torch.save_model(made, str(partial_path))
    checkpoint.clear()


def candidate(row: Row, folder: Path, daily: DailySeries) -> Candidate:
    if row.is_local_global:
        safetensors.torch.load_model(networks := LocalGlobal(), row.path(folder))
        return Candidate(row.name, Filler(PaperModel(networks), None))
    model = registry.load(row.path(folder))
    reduced = model.reduce_prior(daily.prior.rgb) if row.has_prior else None
    return Candidate(row.name, Filler(model, reduced), registry.training_data(row.path(folder)))


def table(case: Path, trained: list[Row], folder: Path) -> Iterator[str]:
    """Each error, and its ratio to the paper's model's with a 95% interval over resampled days."""
    with open_case(case) as (daily, truth):
        field = [Candidate("PatchMatch", Filler(DayByDay(patch_match), None))]
        field += [candidate(row, folder, daily) for row in trained] + baseline_candidates(daily)
        results = evaluate(field, plan_trials(daily, field, truth=truth), lambda *_: None)
    report.draw_samples(results, daily, folder / f"{case.name}.png")
    resamples = np.random.default_rng(0).integers(
        len(results.days), size=(RESAMPLES, len(results.days))
    )
    yield f"\n| `{case.name}` | MAE | MSE | MAE ratio | MSE ratio |\n|---|---|---|---|---|"
    for name, errors in results.errors.items():
        ratios = []
        for figure in ("mae", "mse"):
            own, papers = (np.array(x.sums[figure]) for x in (errors, results.errors[PAPER]))
            low, high = np.quantile(
                own[resamples].sum(1) / papers[resamples].sum(1), (0.025, 0.975)
            )
            ratios.append(
                "1" if name == PAPER else f"{own.sum() / papers.sum():.2f} ({low:.2f}-{high:.2f})"
            )
        scores = errors.scores()
        yield f"| {name} | {scores['mae']:.3f} | {scores['mse']:.3f} | {' | '.join(ratios)} |"


def main(cases: Path, folder: Path) -> None:
    missing = [row for row in rows(RECIPE) if not row.path(folder).exists()]
    with ProcessPoolExecutor(
        None, multiprocessing.get_context("spawn"), torch.set_num_threads, (1,)
    ) as pool:
        list(pool.map(partial(train_row, cases, folder), missing))
    for name in CASES:
        print("\n".join(table(cases / name, rows(RECIPE), folder)))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:3]))
