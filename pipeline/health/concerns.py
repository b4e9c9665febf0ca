"""What makes a home stale or degraded. Each concern has a lasting key, and words for today."""

import shutil
from collections.abc import Iterator, Mapping
from datetime import timedelta

from pipeline import days
from pipeline.health.failures import Streak
from pipeline.health.holdings import Holdings, Skill
from pipeline.home import Home
from pipeline.servers.process import Server
from pipeline.servers.shutdown import WORKER
from pipeline.settings import Settings

DATABASE, POLLING, STALE = "database", "polling", "stale"

_MOST_FAILURES = 3
_LEAST_POLL_SILENCE = timedelta(hours=2)
_POLLS_MISSED = 4
_LEAST_SCORED_DAYS = 5
# Of the model's RMSE to the baseline's. Both rise and fall with the season; their ratio does not.
_WORST_RATIO = 1.1
_WORST_RISE = 1.2
_LEAST_COVERAGE = 0.8

Concerns = Iterator[tuple[str, str]]


def free_gb(home: Home) -> float:
    return round(shutil.disk_usage(home.path).free / 1e9, 1)


def of_service(home: Home, streaks: Mapping[str, Streak]) -> Concerns:
    if (worker := Server(home, WORKER)).has_run and not worker.running:
        yield "service", "`no2fill serve` has stopped."
    for flow, streak in streaks.items():
        if streak.failures >= _MOST_FAILURES:
            yield (
                f"failing {flow}",
                f"The last {streak.failures} {flow} runs failed: {streak.last_cause}.",
            )


def of_disk(home: Home) -> Concerns:
    if (free := free_gb(home)) < home.settings.least_free_gb:
        yield "disk", f"Only {free:g} GB are free on the home's disk."


def of_holdings(held: Holdings, settings: Settings) -> Concerns:
    if held.newest_map is None:
        yield STALE, "There is no map yet."
    elif (newest := held.newest_map).age_days > settings.stale_days:
        yield STALE, f"The newest map, of {newest.day}, is {newest.age_days} days old."
    allowed = max(_LEAST_POLL_SILENCE, _POLLS_MISSED * timedelta(minutes=settings.poll_minutes))
    if held.searched_until and days.now() - held.searched_until > allowed:
        yield POLLING, f"No poll has been complete beyond {held.searched_until:%F %R %Z}."
    yield from _silent_satellites(held, settings)
    if held.skill and (words := _falling(held.skill, held.earlier_skill)):
        yield "skill", f"Over the last {held.skill.days} scored days, {words}."


def _silent_satellites(held: Holdings, settings: Settings) -> Concerns:
    """Silent beside another that delivers. If all are silent, the maps are stale."""
    if not held.satellites or held.first_day is None:
        return
    newest = max(each.granule_day for each in held.satellites.values())
    for name in settings.satellites:
        last = held.satellites[name].granule_day if name in held.satellites else None
        # One day more, since a swath can pass beside a small grid.
        if (newest - (last or held.first_day - days.ONE_DAY)).days > settings.stale_days + 1:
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
