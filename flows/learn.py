"""The flows that fine-tune a model on the home's own days."""

from dataclasses import replace
from datetime import timedelta

from prefect import get_run_logger

from flows.progress import stage_bars
from flows.run import begin_run, home_flow, name_idle_run, name_run, stage
from pipeline.core import days
from pipeline.core.errors import NothingToLearnError
from pipeline.home.folder import Home
from pipeline.home.kept_models import Verdict, read_verdicts
from pipeline.learn.report import figures
from pipeline.learn.series import of_home
from pipeline.operate.concerns import counting_failures

# This is under a week, so that a weekly run that starts a little early is not skipped.
_FRESH = timedelta(days=6)


@home_flow("learn")
def learn(steps: int | None = None) -> str:
    """Fine-tune a candidate, score it on the latest days, and promote it if it clearly wins."""
    return _learn(begin_run(), steps)


def _learn(opened: Home, steps: int | None = None) -> str:
    # `serve` imports this module, and should not hold torch in memory.
    from pipeline.learn.on_site import LearningData, decide, score_candidate  # noqa: PLC0415

    with opened.lock("learning"), stage_bars() as on_step:
        data = LearningData.of(opened)
        name_run(f"judged on {data.test_days[0]} to {data.test_days[-1]}")
        wanted = steps or opened.settings.learning_steps
        candidate = stage("fine-tune", LearningData.train)(data, wanted, on_step)
        results = stage("score", score_candidate)(data, candidate, on_step)
        verdict = stage("decide", decide)(data, candidate, results)
    summary = "\n".join(
        [
            f"{data.daily.instrument}, hidden cells of {verdict.first_day} to {verdict.last_day},"
            " in 1e15 molecules/cm2:",
            *(f"  {name}: {figures(scores)}" for name, scores in verdict.scores.items()),
            f"{candidate} is {verdict.outcome}.",
        ]
    )
    get_run_logger().info(summary)
    return summary


@home_flow("weekly-learning")
def weekly_learning() -> str:
    """Learn, unless a candidate was judged this week or there is nothing new to learn from."""
    opened = begin_run()
    with opened.lock("learning"), counting_failures(opened, "learning"):
        try:
            if past := read_verdicts(opened):
                _check_is_due(opened, past[-1])
            return _learn(opened)
        except NothingToLearnError as error:
            summary = f"The model stays: {error}."
    name_idle_run(opened)
    get_run_logger().info(summary)
    return summary


def _check_is_due(home: Home, last: Verdict) -> None:
    if days.now() - last.at < _FRESH:
        raise NothingToLearnError(f"a candidate was judged on {last.at:%F}")
    daily = of_home(home.path)
    newer = replace(daily, days=[day for day in daily.days if day > last.last_day])
    if not any(newer.measured()):
        raise NothingToLearnError(f"no day has been measured since {last.last_day}")
