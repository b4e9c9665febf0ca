"""What a run did and could not do, as a summary and as artifacts in the Prefect UI."""

import base64
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from statistics import fmean

from prefect.artifacts import create_image_artifact, create_markdown_artifact
from sqlalchemy import Connection, text

from flows.run import IDLE
from pipeline.analyse import run_picture
from pipeline.core import days
from pipeline.core.errors import No2fillError
from pipeline.core.periods import Period
from pipeline.day import Stores
from pipeline.publish.maps import Change
from pipeline.read.granule import IMPOSSIBLE
from pipeline.sync import InputLog

_MOST_RUNS_LISTED = 6
_CHANGES = {
    "published": "published",
    "revised": "revised after they were final",
    "withdrawn": "withdrawn, having no measurement left",
    "empty": "left without a map, having no measurement",
}

_MOST_ROWS = 40


@dataclass
class Report(InputLog):
    changes: dict[date, Change] = field(default_factory=dict)
    seconds: dict[str, float] = field(default_factory=dict)
    bulletins: dict[Period, Path] = field(default_factory=dict)
    failures: list[str] = field(default_factory=list)

    @property
    def is_idle(self) -> bool:
        return not (self.inputs or self.removed or self.changes or self.missed or self.bulletins)

    @property
    def mapped(self) -> list[date]:
        return sorted(day for day, x in self.changes.items() if x in ("published", "revised"))

    @property
    def title(self) -> str:
        if not self.changes:
            missed = [day for each in self.missed.values() for day in each]
            if self.bulletins and not missed:
                return f"bulletin for {', '.join(map(str, sorted(self.bulletins)))}"
            return f"could not get {days.span(missed)}" if missed else "no map changed"
        return days.span(self.changes) + f", without {len(self.removed)} input(s)" * bool(
            self.removed
        )

    @property
    def why_idle(self) -> str:
        return f"{days.span(self.already_held)} already held" if self.already_held else IDLE

    def note(self, changes: Mapping[date, Change]) -> None:
        self.changes |= {day: each for day, each in changes.items() if each != "unchanged"}

    @property
    def summary(self) -> str:
        count = Counter(outcome.state for outcome in self.inputs)
        lines = [f"Inputs: {count['new']} new, {count['known']} known, {count['refused']} refused."]
        if self.removed:
            lines = [f"{len(self.removed)} input(s) removed. Ingest a file again to restore it."]
        if idle := sum(not x.new_entry.days for x in self.inputs if x.new_entry):
            lines.append(f"{idle} of the new inputs have nothing on the grid.")
        if impossible := self.pixels[IMPOSSIBLE]:
            lines.append(f"{impossible} impossible value(s) were screened out.")
        for change, words in _CHANGES.items():
            if changed := [day for day, each in self.changes.items() if each == change]:
                lines.append(f"{len(changed)} day(s) {words}: {_briefly(changed)}.")
        if set(self.changes.values()) <= {"empty"}:
            lines.append("No map changed.")
        if self.already_held and self.is_idle:
            first, last = self.already_held
            lines.append(
                f"The home already has all that is listed for {days.span(self.already_held)}. To "
                f"make those maps again, run `no2fill refill {first} {last}`."
            )
        lines += [f"The bulletin for {month} is in {x}" for month, x in self.bulletins.items()]
        return "\n".join(lines + self.warnings)

    @property
    def pixels(self) -> Counter[str]:
        counts = Counter[str]()
        for outcome in self.inputs:
            counts.update(outcome.new_entry.pixels if outcome.new_entry else {})
        return counts

    def raise_if_incomplete(self) -> None:
        refused = [f"refused {x.name}: {x.reason}" for x in self.inputs if x.state == "refused"]
        missed = [f"could not get {days.describe(x)}: {why}" for why, x in self.missed.items()]
        if problems := refused + missed + self.failures:
            raise IncompleteError("\n".join(problems), self.summary)


def _briefly(changed: list[date]) -> str:
    if len(days.runs(changed)) > _MOST_RUNS_LISTED:
        return f"between {min(changed)} and {max(changed)}"
    return days.describe(changed)


class IncompleteError(No2fillError):
    """The run did all that it could, and shows as failed for the rest."""

    def __init__(self, problems: str, summary: str = "") -> None:
        super().__init__(problems)
        self.summary = summary


def attach_picture(stores: Stores, report: Report) -> None:
    if mapped := report.mapped:
        picture = base64.b64encode(run_picture.draw_png(stores.home, mapped[-1])).decode()
        # The picture is embedded in the artifact, since the browser cannot reach the home's files.
        create_image_artifact(
            f"data:image/png;base64,{picture}",
            key="before-and-after",
            description=f"{mapped[-1]}, before and after filling",
        )


def attach_tables(stores: Stores, report: Report) -> None:
    with stores.transaction() as connection:
        markdown = "\n\n".join(_sections(connection, report))
    create_markdown_artifact(markdown, key="report", description="Days, measured share and inputs")


def _sections(connection: Connection, report: Report) -> Iterator[str]:
    coverage = connection.execute(
        text("""
            select day, observed_share, array_to_string(satellites, ', '),
                case when provisional then 'provisional' else 'final' end
            from no2.days where day = any(cast(:days as date[])) order by day desc
        """),
        {"days": report.mapped},
    ).all()
    if coverage:
        share = fmean(row.observed_share for row in coverage)
        yield f"**{days.span(report.mapped)}: {len(coverage)} map(s), {share:.0%} measured**"
    by_day = [(day, f"{measured:.0%}", *rest) for day, measured, *rest in coverage]
    yield from _table("Coverage", ["Day", "Measured", "Satellites", "State"], by_day)
    yield from map(_as_text, report.summary.splitlines())
    states = Counter(outcome.state for outcome in report.inputs)
    yield from _table(
        "Inputs",
        ["Outcome", "Count"],
        [
            ("fetched from the source", report.fetched),
            ("skipped: fetched before", report.already_downloaded),
            ("new", states["new"]),
            ("skipped: already in the home", states["known"]),
            ("refused", states["refused"]),
        ],
    )
    refused = [(each.name, each.reason) for each in report.inputs if each.state == "refused"]
    yield from _table("Refused", ["File", "Reason"], refused)
    missed = [(days.describe(each), why) for why, each in report.missed.items()]
    yield from _table("Could not be had", ["Days", "Reason"], missed)
    pixels = report.pixels
    screened = [(name, n, f"{n / (pixels.total() or 1):.1%}") for name, n in pixels.items()]
    yield from _table("Pixels", ["Passed, or first rejected for", "Count", "Share"], screened)
    timings = [(stage, f"{seconds:.2f}") for stage, seconds in report.seconds.items()]
    yield from _table("Timings", ["Stage", "Seconds"], timings)


def _table(title: str, header: list[str], rows: Sequence[Iterable[object]]) -> Iterator[str]:
    if rows:
        lines = [header, ["---"] * len(header), *(map(_as_text, x) for x in rows[:_MOST_ROWS])]
        yield f"### {title}"
        yield "\n".join(f"| {' | '.join(line)} |" for line in lines)
    if rows[_MOST_ROWS:]:
        yield f"And {len(rows) - _MOST_ROWS} more."


def _as_text(value: object) -> str:
    """Escapes a value, so that a file's name cannot become a link, a picture or a new column."""
    words = " ".join(str(value).split())
    if re.fullmatch(r"[-\w ,.:;%()']*", words) and not re.search(r"www\.|_", words, re.IGNORECASE):
        return words
    # Markdown links a bare address even where its punctuation is escaped, but never in code.
    fence = "`" * (1 + max(map(len, re.findall("`+", words)), default=0))
    return f"{fence} {words} {fence}".replace("\\|", "\\ |").replace("|", "\\|")
