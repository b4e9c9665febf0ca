"""Scores the shipped models beside the baselines, on real cases and on simulated Morocco.

usage: python -m benchmarks.accuracy FOLDER_OF_CASES MOROCCO_PRIOR.tif

It also rewrites models/shipped/scores.json, which `models list` shows.
"""

import json
import sys
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.cases import CASES, open_case
from benchmarks.simulated import write_simulated_morocco
from models import SHIPPED, registry
from models.baselines import Barnes
from models.interface import Floats, Model, Stream
from pipeline.fill.filler import Filler
from pipeline.home.kept_models import model_name
from pipeline.learn import report
from pipeline.learn.evaluation import (
    Candidate,
    barnes_candidate,
    baseline_candidates,
    evaluate,
    plan_trials,
    trained_candidates,
)

# Scales for Barnes interpolation, in cells, that were tuned on each Moroccan case itself.
MOROCCAN_CASES = {"north-morocco": (32, 12, 4, 1.5), "north-morocco-gome2": (32, 12)}


@dataclass(frozen=True)
class Forgetful:
    """A model as it runs in a home that has only `history_days` earlier days."""

    model: Model
    history_days: int

    @property
    def has_best(self) -> bool:
        return self.model.has_best

    def reduce_prior(self, rgb: Floats) -> Floats:
        return self.model.reduce_prior(rgb)

    @property
    def margin_cells(self) -> int | None:
        return self.model.margin_cells

    def start(self, shape: tuple[int, ...], days: int, prior: Floats | None) -> Stream:
        return self.model.start(shape, days, prior)


def score(case: Path) -> dict[str, dict[str, float]]:
    with open_case(case) as (daily, truth):
        history = registry.load(registry.find("history"))
        field = [Candidate(model_name(registry.find("history")), Filler(history, None))]
        barnes = barnes_candidate(daily).filler.model
        for name, model, lead_days in (
            ("history, one week", history, 7),
            ("history, no earlier day", history, 0),
            ("Barnes, one week", barnes, 7),
        ):
            field.append(Candidate(name, Filler(Forgetful(model, lead_days), None)))
        field += trained_candidates([registry.find("paper")], daily) + baseline_candidates(daily)
        if scales := MOROCCAN_CASES.get(case.name):
            field.append(Candidate("Barnes, tuned", Filler(Barnes(scales), None)))
        results = evaluate(field, plan_trials(daily, field, truth=truth), lambda *_: None)
    print(f"## {case.name}\n\n{report.results_table(results, daily)}\n", flush=True)
    return results.scores


def main(cases: Path, morocco_prior: Path) -> None:
    scores = {case: score(cases / case) for case in (*CASES, *MOROCCAN_CASES)}
    shipped = {
        name: {f"the {case} case": scores[case][name] for case in scores}
        for name in map(model_name, registry.shipped().values())
    }
    (SHIPPED / "scores.json").write_text(json.dumps(shipped, indent=2) + "\n")
    with TemporaryDirectory() as folder:
        (simulated := Path(folder, "simulated Morocco")).mkdir()
        write_simulated_morocco(simulated, morocco_prior, 60)
        score(simulated)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
