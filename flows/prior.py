"""The flows that build the prior from SEVIRI scenes."""

from datetime import date, datetime
from pathlib import Path

from prefect import get_run_logger

from flows.progress import stage_bars
from flows.run import begin_run, home_flow, name_idle_run, name_run, stage
from pipeline.core.errors import BadInputError, No2fillError, ProductError
from pipeline.home import priors
from pipeline.home.folder import Home
from pipeline.operate.concerns import counting_failures, forget_failures
from pipeline.prior import mosaic
from pipeline.prior.scenes import (
    Scenes,
    check_in_view,
    in_order_of_choice,
    latest_available_day,
    open_scenes,
)

# Each unusable scene costs a download. After this many, the fault is unlikely to be in the scenes.
_MOST_UNUSABLE = 4


@home_flow("build-prior")
def build_prior(last: date | None = None, scenes: int | None = None) -> str:
    """Make the prior from the clear pixels of midday scenes of the days up to `last`."""
    return _build(begin_run(), last, scenes)


def _build(opened: Home, last: date | None = None, scenes: int | None = None) -> str:
    check_in_view(opened.grid)
    settings, before = opened.settings, opened.record.prior
    newest = latest_available_day(opened.grid, settings.seviri_delay_hours)
    wanted = settings.prior_scenes if scenes is None else scenes
    if not 1 <= wanted <= settings.prior_days:
        raise No2fillError(
            f"{wanted} scenes cannot be had, at one a day, from prior_days = {settings.prior_days}"
        )
    name_run(f"scenes to {min(last or newest, newest)}")
    with open_scenes(opened) as kept:
        order = in_order_of_choice(
            opened.grid, min(last or newest, newest), settings.prior_days, kept
        )
        crops, skipped = _gather(kept, order, wanted)
        made = stage("mosaic", mosaic.average)(crops)
        name = stage("install", mosaic.install)(opened, made, before)
    summary = "\n".join(
        [
            f"Prior {name} is the mean of {len(crops)} {'simulated ' * made.simulated}scene(s) "
            f"from {min(crops):%F} to {max(crops):%F}.",
            f"{made.never_clear}; the model has no prior there.",
            *skipped,
        ]
    )
    get_run_logger().info(summary)
    return summary


@home_flow("monthly-prior")
def monthly_prior() -> str:
    """Build a new prior, unless the current one is recent or was imported."""
    opened = begin_run()
    origin = priors.origin(opened, name) if (name := opened.record.prior) else None
    if origin and not origin.is_due:
        summary = f"The prior stays: {origin.source}."
        name_idle_run(opened)
        get_run_logger().info(summary)
        forget_failures(opened, "prior")
        return summary
    with counting_failures(opened, "prior"):
        return _build(opened)


def _gather(
    kept: Scenes, order: list[datetime], wanted: int
) -> tuple[dict[datetime, Path], list[str]]:
    """Fetches scenes in order until there are enough, skipping those that are missing or bad."""
    crops, unusable = {}, []
    fetch_scene = stage("scene", _try_scene).with_options(task_run_name="scene {slot:%F}")
    with stage_bars() as on_step:
        for slot in order:
            if problem := None if slot in kept else fetch_scene(kept, slot):
                unusable.append(f"Skipped {slot:%F %R}: {problem}.")
            if slot in kept:
                crops[slot] = kept.path(slot)
                on_step("Scenes", len(crops), wanted)
            if len(crops) == wanted:
                return crops, unusable
            if len(unusable) == _MOST_UNUSABLE:
                break
    raise No2fillError(
        "\n".join(
            [
                f"only {len(crops)} of {wanted} midday scenes from {min(order):%F} to "
                f"{max(order):%F} could be had with their cloud masks, so the prior is unchanged",
                *unusable,
            ]
        )
    )


def _try_scene(kept: Scenes, slot: datetime) -> str | None:
    """Fetches the slot's scene if one is listed, and returns the reason if it is unusable."""
    try:
        if products := kept.find(slot):
            kept.fetch(slot, *products)
    except (BadInputError, ProductError) as error:
        return str(error)
    return None
