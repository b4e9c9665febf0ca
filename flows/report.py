"""What a run did, and what it could not do."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import date

from pipeline import days
from pipeline.database.publishing import Change
from pipeline.errors import No2fillError
from pipeline.inputs.admission import Outcome

_MOST_RUNS_LISTED = 6
_CHANGES = {
    "published": "published",
    "revised": "revised after they were final",
    "withdrawn": "withdrawn, having no measurement left",
    "empty": "left without a map, having no measurement",
}


@dataclass
class Report:
    inputs: list[Outcome] = field(default_factory=list)
    changes: dict[date, Change] = field(default_factory=dict)
    missed: dict[str, set[date]] = field(default_factory=dict)
    fetched: int = 0
    fetched_before: int = 0
    seconds: dict[str, float] = field(default_factory=dict)

    @property
    def is_idle(self) -> bool:
        return not (self.inputs or self.changes or self.missed)

    @property
    def mapped(self) -> list[date]:
        return sorted(day for day, x in self.changes.items() if x in ("published", "revised"))

    @property
    def title(self) -> str:
        if concerned := [*self.changes] or [day for x in self.missed.values() for day in x]:
            first, last = min(concerned), max(concerned)
            return str(first) if first == last else f"{first} to {last}"
        return "no map changed"

    def note(self, changes: Mapping[date, Change]) -> None:
        self.changes |= {day: each for day, each in changes.items() if each != "unchanged"}

    def miss(self, reason: str, missed: Iterable[date]) -> None:
        for day in missed:
            self.missed.setdefault(reason, set()).add(day)

    @property
    def summary(self) -> str:
        count = Counter(outcome.state for outcome in self.inputs)
        lines = [f"Inputs: {count['new']} new, {count['known']} known, {count['refused']} refused."]
        if idle := sum(not outcome.reaches_grid for outcome in self.inputs):
            lines.append(f"{idle} of the new inputs have nothing on the grid.")
        if tied := sum(outcome.tied for outcome in self.inputs):
            lines.append(
                f"{tied} of the new files share days with another of the same revision. Where both "
                "have a value the checksum decides; ingest with a higher --revision to prefer one."
            )
        for change, words in _CHANGES.items():
            if changed := [day for day, each in self.changes.items() if each == change]:
                lines.append(f"{len(changed)} day(s) {words}: {_briefly(changed)}.")
        if set(self.changes.values()) <= {"empty"}:
            lines.append("No map changed.")
        return "\n".join(lines)

    @property
    def problems(self) -> list[str]:
        return [f"refused {x.name}: {x.reason}" for x in self.inputs if x.state == "refused"] + [
            f"could not get {days.describe(missed)}: {why}" for why, missed in self.missed.items()
        ]


def _briefly(changed: list[date]) -> str:
    if len(days.runs(changed)) > _MOST_RUNS_LISTED:
        return f"between {min(changed)} and {max(changed)}"
    return days.describe(changed)


class IncompleteError(No2fillError):
    """The run did all that it could, and shows as failed for the rest."""

    def __init__(self, problems: str, summary: str = "") -> None:
        super().__init__(problems)
        self.summary = summary
