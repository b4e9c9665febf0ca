"""Each model that a home could use, with its origin and its latest scores."""

import json
from collections.abc import Iterator
from pathlib import Path

from models import weights
from models.errors import ModelError
from pipeline.filling import kept_models
from pipeline.home import Home
from pipeline.learning import verdicts
from pipeline.learning.verdicts import Verdict

Scores = dict[str, dict[str, float]]


def describe_models(home: Home) -> str:
    current, past = kept_models.current(home), verdicts.read(home)
    shipped = kept_models.shipped()
    models = shipped | kept_models.kept(home)
    order = {verdict.candidate: index for index, verdict in enumerate(past)}
    blocks = []
    for name in sorted(models, key=lambda x: order.get(x, -1)):
        try:
            lines = [*_origin(models[name], shipped.get(name)), *_scores(name, models[name], past)]
        except ModelError as error:
            lines = [str(error)]
        blocks.append("\n    ".join([f"{name}{' (current)' * (name == current)}", *lines]))
    return "\n".join([*blocks, "\nErrors are in 1e15 molecules/cm2, and MSE in its square."])


def figures(scores: dict[str, float]) -> str:
    interval = f", {scores['within_90']:.0%} in the 90% interval" if "within_90" in scores else ""
    return f"MAE {scores['mae']:.4f}, MSE {scores['mse']:.4f}{interval}"


def _origin(path: Path, shipped: Path | None) -> Iterator[str]:
    record = weights.record(path)
    if data := record.get("data"):
        made = f"Shipped as {shipped.stem!r}; trained" if shipped else "Trained"
        if (parent := record.get("parent")) and not shipped:
            made = f"Fine-tuned from {parent['name']}"
        instrument = data["instrument"] or "no instrument named"
        yield f"{made} on {data['name']} ({instrument}), {data['first_day']} to {data['last_day']}"


def _scores(name: str, path: Path, past: list[Verdict]) -> Iterator[str]:
    published: dict[str, Scores] = json.loads((weights.SHIPPED / "scores.json").read_text())
    known = published.get(name) or weights.record(path).get("validation", {})
    yield from (f"On {case}: {figures(x)}" for case, x in known.items() if "mae" in x)
    for verdict in [x for x in past if name in x.scores][-1:]:
        period = f"{verdict.first_day} to {verdict.last_day}"
        yield f"On this home, {period}: {figures(verdict.scores[name])}"
    for verdict in [x for x in past if x.candidate == name][-1:]:
        yield f"{verdict.at:%F}: {verdict.outcome}"
