"""What a run shows in the Prefect UI."""

import base64
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from prefect.artifacts import create_image_artifact, create_markdown_artifact
from sqlalchemy import Connection, text

from flows.report import Report
from pipeline import days
from pipeline.home import Home

_MOST_ROWS = 40


def attach(connection: Connection, home: Home, report: Report) -> None:
    if mapped := report.mapped:
        # An idle poll should not pay for importing matplotlib.
        from pipeline.outputs.plot import plot_day  # noqa: PLC0415

        with home.scratch() as folder:
            plot_day(connection, home, mapped[-1], folder / "day.png")
            picture = base64.b64encode((folder / "day.png").read_bytes()).decode()
        # Inside the artifact, since the browser can reach no file of the home.
        create_image_artifact(
            f"data:image/png;base64,{picture}",
            key="before-and-after",
            description=f"{mapped[-1]}, before and after filling",
        )
    create_markdown_artifact(
        "\n\n".join(_sections(connection, report)), key="report", description="Inputs and coverage"
    )


def _sections(connection: Connection, report: Report) -> Iterator[str]:
    yield from map(_as_text, report.summary.splitlines())
    states = Counter(outcome.state for outcome in report.inputs)
    yield from _table(
        "Inputs",
        ["Outcome", "Count"],
        [
            ("fetched from the Data Store", report.fetched),
            ("skipped: fetched before", report.fetched_before),
            ("new", states["new"]),
            ("skipped: already in the home", states["known"]),
            ("refused", states["refused"]),
        ],
    )
    refused = [(each.name, each.reason) for each in report.inputs if each.state == "refused"]
    yield from _table("Refused", ["File", "Reason"], refused)
    missed = [(days.describe(each), why) for why, each in report.missed.items()]
    yield from _table("Could not be had", ["Days", "Reason"], missed)
    pixels = Counter[str]()
    for outcome in report.inputs:
        pixels.update(outcome.pixels)
    screened = [(name, n, f"{n / (pixels.total() or 1):.1%}") for name, n in pixels.items()]
    yield from _table("Pixels", ["Passed, or first rejected for", "Count", "Share"], screened)
    coverage = connection.execute(
        text("""
            select day, round(100 * observed_share) || '%', array_to_string(satellites, ', '),
                case when provisional then 'provisional' else 'final' end
            from no2.days where day = any(cast(:days as date[])) order by day desc
        """),
        {"days": report.mapped},
    ).all()
    yield from _table("Coverage", ["Day", "Measured", "Satellites", "State"], coverage)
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
    """A file's name must not become a link, a picture or a new column."""
    words = " ".join(str(value).split())
    if re.fullmatch(r"[-\w ,.:;%()']*", words) and not re.search(r"www\.|_", words, re.IGNORECASE):
        return words
    # Markdown links a bare address even where its punctuation is escaped, but never in code.
    fence = "`" * (1 + max(map(len, re.findall("`+", words)), default=0))
    return f"{fence} {words} {fence}".replace("\\|", "\\ |").replace("|", "\\|")
