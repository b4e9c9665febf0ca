"""Describes a home's models: their origin, their scores, and what the prior gains them."""

import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from models import SHIPPED, registry
from models.errors import ModelError
from pipeline.core.errors import No2fillError, NothingToLearnError
from pipeline.home import kept_models
from pipeline.home.folder import Home
from pipeline.home.kept_models import Verdict, read_verdicts
from pipeline.learn.evaluation import evaluate, plan_trials, trained_candidates
from pipeline.learn.report import Scores, figures
from pipeline.learn.series import of_home

# The gain is scored on the last days, under the gaps of any of these many days.
_PRIOR_DAYS, _COVER_DAYS = 7, 30


def describe_models(home: Home) -> str:
    current, past = kept_models.current(home), read_verdicts(home)
    shipped = kept_models.shipped()
    models = shipped | kept_models.kept(home)
    order = {verdict.candidate: index for index, verdict in enumerate(past)}
    blocks = []
    for name in sorted(models, key=lambda x: order.get(x, -1)):
        try:
            lines = [*_origin(models[name], shipped.get(name)), *_scores(name, models[name], past)]
            if home.record.prior and (name == current or name in shipped):
                lines.append(_prior_gain(home, models[name]))
        except ModelError as error:
            lines = [str(error)]
        blocks.append("\n    ".join([f"{name}{' (current)' * (name == current)}", *lines]))
    return "\n".join([*blocks, "\nErrors are in 1e15 molecules/cm2, and MSE in its square."])


def _origin(path: Path, shipped: Path | None) -> Iterator[str]:
    record = registry.record(path)
    if data := record.get("data"):
        more = f", and {len(x)} more series" if (x := record.get("more_data")) else ""
        made = f"Shipped as {shipped.stem!r}; trained" if shipped else "Trained"
        if (parent := record.get("parent")) and not shipped:
            made = f"Fine-tuned from {parent['name']}"
        instrument = data["instrument"] or "no instrument named"
        yield (
            f"{made} on {data['name']} ({instrument}), {data['first_day']} to {data['last_day']}"
            + more
        )


def _scores(name: str, path: Path, past: list[Verdict]) -> Iterator[str]:
    published: dict[str, Scores] = json.loads((SHIPPED / "scores.json").read_text())
    known = published.get(name) or registry.record(path).get("validation", {})
    yield from (f"On {case}: {figures(x)}" for case, x in known.items() if "mae" in x)
    for verdict in [x for x in past if name in x.scores][-1:]:
        period = f"{verdict.first_day} to {verdict.last_day}"
        yield f"On this home, {period}: {figures(verdict.scores[name])}"
    for verdict in [x for x in past if x.candidate == name][-1:]:
        yield f"{verdict.at:%F}: {verdict.outcome}"


def _prior_gain(home: Home, path: Path) -> str:
    """Fills the home's last days with the prior and without it, under the same gaps."""
    if not registry.record(path).get("prior"):
        return "Trained without a prior"
    try:
        daily = of_home(home.path)
        daily = replace(daily, days=daily.days[-_COVER_DAYS:])
        if not daily.days:
            raise NothingToLearnError("the home has no measured day")
        candidates = trained_candidates([path], daily)
        plan = plan_trials(daily, candidates, (daily.days[-_PRIOR_DAYS:][0], None))
        results = evaluate(candidates, plan, lambda *_: None)
    except No2fillError as error:
        return f"The prior's gain cannot be scored: {error}"
    given, withheld = results.scores.values()
    return (
        f"The prior on this home, {results.days[0]} to {results.days[-1]}: "
        f"MAE {given['mae']:.4f} with it and {withheld['mae']:.4f} without, "
        f"MSE {given['mse']:.4f} and {withheld['mse']:.4f}"
    )
