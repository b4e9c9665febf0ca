"""Counts each flow's failures in a row, and finds what makes a home stale or degraded."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta
from pathlib import Path

from pydantic import BaseModel, ValidationError

from pipeline.core import days
from pipeline.core.errors import No2fillError
from pipeline.core.files import write_text
from pipeline.home.folder import Home
from pipeline.operate.holdings import Holdings, Skill
from pipeline.read.instruments import expected_satellites
from pipeline.stores.servers import SERVICE, Server

DATABASE, POLLING, STALE = "database", "polling", "stale"

_PAUSED = "paused.txt"
_MOST_FAILURES = 3
_LEAST_POLL_SILENCE = timedelta(hours=2)
_POLLS_MISSED = 4
_LEAST_SCORED_DAYS = 5
# These limit the ratio of the model's RMSE to the baseline's, which cancels out the season.
_WORST_RATIO = 1.1
_WORST_RISE = 1.2
_LEAST_COVERAGE = 0.8

Concerns = Iterator[tuple[str, str]]


class Streak(BaseModel):
    failures: int = 0
    last_cause: str = ""
    running_since: datetime | None = None


def streaks(home: Home) -> dict[str, Streak]:
    found = {
        path.stem: _read_streak(path) for path in sorted(_streaks_folder(home).glob("[!.]*.json"))
    }
    return {name: streak for name, streak in found.items() if streak.failures}


def running_since(home: Home, flow: str) -> datetime | None:
    """A run that was killed counts as running until the next one."""
    return _read_streak(_streaks_folder(home) / f"{flow}.json").running_since


@contextmanager
def counting_failures(home: Home, flow: str) -> Iterator[None]:
    path = _streaks_folder(home) / f"{flow}.json"
    streak = _read_streak(path)
    if streak.running_since:
        streak = Streak(failures=streak.failures + 1, last_cause="the run was killed")
    write_text(path, streak.model_copy(update={"running_since": days.now()}).model_dump_json())
    try:
        yield
    except Exception as error:
        # Only this project's own messages are known to hold no secret.
        is_own = isinstance(error, No2fillError | OSError)
        cause = str(error).partition("\n")[0] if is_own else type(error).__name__
        write_text(path, Streak(failures=streak.failures + 1, last_cause=cause).model_dump_json())
        raise
    forget_failures(home, flow)


def forget_failures(home: Home, flow: str) -> None:
    (_streaks_folder(home) / f"{flow}.json").unlink(missing_ok=True)


def _read_streak(path: Path) -> Streak:
    with suppress(FileNotFoundError, ValidationError):
        return Streak.model_validate_json(path.read_bytes())
    return Streak()


def _streaks_folder(home: Home) -> Path:
    return home.servers / "failures"


def paused_flows(home: Home) -> list[str]:
    """Gives the flows that `serve` last saw paused in Prefect, which is too slow to import."""
    try:
        return (home.servers / _PAUSED).read_text().split()
    except FileNotFoundError:
        return []


def note_paused_flows(home: Home, flows: Sequence[str]) -> None:
    write_text(home.servers / _PAUSED, "\n".join(flows))


def free_gb(home: Home) -> float:
    return round(shutil.disk_usage(home.path).free / 1e9, 1)


def of_service(home: Home, streaks: Mapping[str, Streak]) -> Concerns:
    if (service := Server(home, SERVICE)).has_run and not service.running:
        yield "service", "`no2fill serve` has stopped."
    for flow in (x for x in paused_flows(home) if x in ("poll", "watchdog")):
        yield f"paused {flow}", f"The {flow} is paused; switch it on under Deployments in the UI."
    with suppress(FileNotFoundError):
        yield "zarr", f"{home.damage_note.read_text('utf-8')}."
    for flow, streak in streaks.items():
        if streak.failures >= _MOST_FAILURES:
            yield (
                f"failing {flow}",
                f"The last {streak.failures} {flow} runs failed: {streak.last_cause}.",
            )


def of_disk(home: Home) -> Concerns:
    if (free := free_gb(home)) < home.settings.least_free_gb:
        yield "disk", f"Only {free:g} GB are free on the home's disk."


def of_holdings(held: Holdings, home: Home) -> Concerns:
    settings = home.settings
    if held.newest_map is None:
        yield STALE, "There is no map yet."
    elif (newest := held.newest_map).age_days > settings.stale_days:
        advice = "For an archive that expects no new day, set stale_days = inf in no2fill.toml."
        yield STALE, f"The newest map, of {newest.day}, is {newest.age_days} days old. {advice}"
    allowed = max(_LEAST_POLL_SILENCE, _POLLS_MISSED * timedelta(minutes=settings.poll_minutes))
    if held.searched_until and days.now() - held.searched_until > allowed:
        yield POLLING, f"No poll has been complete beyond {held.searched_until:%F %R %Z}."
    yield from _silent_satellites(held, home)
    if held.skill and (words := _falling(held.skill, held.earlier_skill)):
        yield "skill", f"Over the last {held.skill.days} scored days, {words}."


def _silent_satellites(held: Holdings, home: Home) -> Concerns:
    """Finds satellites that lag behind another. If all are silent, the maps are stale instead."""
    if not held.satellites or held.first_day is None:
        return
    newest = max(each.granule_day for each in held.satellites.values())
    for name in expected_satellites(home):
        last = held.satellites[name].granule_day if name in held.satellites else None
        # One more day is allowed, since a swath can miss a small grid.
        if (newest - (last or held.first_day - days.ONE_DAY)).days > home.settings.stale_days + 1:
            since = f" since {last}" if last else ""
            yield f"silent {name}", f"{name} has given no granule{since}."


def _falling(recent: Skill, earlier: Skill | None) -> str | None:
    if recent.days < _LEAST_SCORED_DAYS:
        return None
    ratio = _ratio(recent)
    if ratio > _WORST_RATIO:
        return f"the model's RMSE is {ratio:.2f} times the baseline's"
    if earlier and earlier.days >= _LEAST_SCORED_DAYS and ratio > _WORST_RISE * _ratio(earlier):
        return f"the model's RMSE rose from {_ratio(earlier):.2f} to {ratio:.2f} of the baseline's"
    if recent.within_90 is not None and recent.within_90 < _LEAST_COVERAGE:
        return f"the 90% interval held only {recent.within_90:.0%} of hidden cells"
    return None


def _ratio(skill: Skill) -> float:
    return skill.rmse / skill.baseline_rmse if skill.baseline_rmse else 1
