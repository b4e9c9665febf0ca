"""The state of a home, for a person or a program."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Self

from pydantic import BaseModel

from models.errors import ModelError
from models.interface import UNIT_MOLECULES_CM2
from pipeline import days
from pipeline.database.connection import open_database
from pipeline.errors import No2fillError
from pipeline.filling import kept_models
from pipeline.health import concerns, failures
from pipeline.health.holdings import MISSING_SPAN_DAYS, REFUSAL_SPAN_DAYS, Holdings, Skill
from pipeline.home import Home
from pipeline.servers.process import Server
from pipeline.servers.shutdown import WORKER

Lines = Iterator[tuple[str, str]]


class Status(BaseModel):
    """`holdings` is None if the settings or the database could not be read."""

    healthy: bool
    concerns: dict[str, str]
    at: datetime
    home: Path
    instrument: str | None
    serving: bool
    holdings: Holdings | None
    failures: dict[str, failures.Streak]
    model: str | None
    prior: str | None
    free_gb: float

    @classmethod
    def of(cls, path: Path) -> Self:
        home, held, model, found = Home.existing(path), None, None, dict[str, str]()
        with _noting(found, "settings"):
            home = Home.open(path)
            with _noting(found, concerns.DATABASE), open_database(home) as engine:
                with engine.connect() as connection:
                    held = Holdings.read(connection)
                found.update(concerns.of_holdings(held, home.settings))
            with _noting(found, "model"):
                model = kept_models.current_name(home)
            found.update(concerns.of_disk(home))
            home.check_screening()
        streaks, record = failures.streaks(home), home.record
        found.update(concerns.of_service(home, streaks))
        return cls(
            healthy=not found,
            concerns=found,
            at=days.now(),
            home=home.path,
            instrument=record.contents.instrument if record.contents else None,
            serving=Server(home, WORKER).running,
            holdings=held,
            failures=streaks,
            model=model,
            prior=record.prior,
            free_gb=concerns.free_gb(home),
        )

    def __str__(self) -> str:
        is_stale = concerns.STALE in self.concerns
        verdict = "Healthy." if self.healthy else "Stale." if is_stale else "Degraded."
        said = [f"  {key}: {words}" for key, words in self.concerns.items()]
        return "\n".join([verdict, *said, "", *(f"{x:<14}{y}" for x, y in self._lines())])

    def _lines(self) -> Lines:
        yield "Home", f"{self.home}: {self.instrument or 'no input yet'}"
        yield "Service", "running" if self.serving else "not running"
        for flow, streak in self.failures.items():
            yield "", f"{streak.failures} {flow} run(s) in a row failed: {streak.last_cause}"
        if self.holdings:
            yield from _of_holdings(self.holdings)
        yield "Model", self.model or "none"
        yield "Prior", self.prior or "none"
        yield "Disk", f"{self.free_gb:g} GB free"


def _of_holdings(held: Holdings) -> Lines:
    yield "Polled to", f"{held.searched_until:%F %R %Z}" if held.searched_until else "never polled"
    if newest := held.newest_map:
        state = "provisional" if newest.provisional else "final"
        measured = f"{newest.observed_share:.0%} measured"
        yield "Newest map", f"{newest.day} ({_age(newest.age_days)}), {measured}, {state}"
    for name, each in held.satellites.items():
        granule = f"newest granule {each.granule_day} ({_age(each.age_days)})"
        received = f"received {each.received_at:%F %R %Z}"
        yield name, f"{granule}, {received}; newest map {each.map_day or 'none'}"
    missing = days.describe(held.missing_days) or "none"
    yield "Missing days", f"{missing} in the {MISSING_SPAN_DAYS} days up to the newest map"
    if held.pending_days:
        yield "Waiting", f"{held.pending_days} day(s) are still to be made"
    yield "Refusals", f"{held.refusals or 'none'} in the last {REFUSAL_SPAN_DAYS} days"
    yield from (("", f"{each.name}: {each.reason}") for each in held.latest_refusals)
    yield from _of_skill(held.skill) if held.skill else [("Skill", "no day scored yet")]


def _of_skill(skill: Skill) -> Lines:
    mae, baseline = (x / UNIT_MOLECULES_CM2 for x in (skill.mae, skill.baseline_mae))
    yield "Skill", f"{skill.days} day(s) to {skill.last_day}, in 1e15 molecules/cm2:"
    yield "", f"MAE {mae:.3f} against the baseline's {baseline:.3f}"
    if skill.within_90 is not None:
        yield "", f"the 90% interval held {skill.within_90:.0%}"
    if skill.satellite_difference is not None:
        yield "", f"the satellites differ by {skill.satellite_difference / UNIT_MOLECULES_CM2:+.3f}"


def _age(age_days: int) -> str:
    return {0: "today", 1: "yesterday"}.get(age_days, f"{age_days} days old")


@contextmanager
def _noting(found: dict[str, str], key: str) -> Iterator[None]:
    try:
        yield
    except (No2fillError, ModelError) as error:
        words = " ".join(str(error).split())
        found[key] = f"{words[:1].upper()}{words[1:]}."
