"""The commands that read maps: queries, files, pictures, comparisons and the bulletin."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from flows.cli.arguments import (
    PeriodArgument,
    PeriodOrEnds,
    check_output,
    demo_homes,
    open_home,
    parse_period,
)
from pipeline.core.periods import WEEKDAYS, Period
from pipeline.core.text import unescaped

if TYPE_CHECKING:
    from sqlalchemy import Connection

    from pipeline.home.folder import Home

app = typer.Typer()

Against = Annotated[
    Period | None,
    typer.Option(parser=parse_period, metavar="PERIOD", help="Subtract this period's mean."),
]
WithProvisional = Annotated[
    bool, typer.Option("--with-provisional", help="Count provisional days in a mean.")
]
ObservedOnly = Annotated[
    bool, typer.Option("--observed-only", help="Leave filled cells out of a mean.")
]

_LARGEST_LIMIT = 10_000


# A saved query can start with a -- comment.
@app.command(context_settings={"ignore_unknown_options": True})
def sql(query: str) -> None:
    """Run a query as the read-only role, and print CSV."""
    from pipeline.analyse.query import query_to_csv
    from pipeline.stores.database import open_database

    home = open_home()
    with open_database(home) as engine:
        # A file or a program gets the text as it is stored.
        as_stored = unescaped(sys.stdout)
        query_to_csv(engine, home, query, sys.stdout if as_stored.isatty() else as_stored)
    if home.record.contents is None:
        demos = (each for each in demo_homes(home.path).values() if each.exists())
        hint = "".join(f" The demo's are in NO2FILL_HOME={each}." for each in demos)
        print(f"The home {home.path} has no maps yet.{hint}", file=sys.stderr)


@app.command()
def export(
    period: PeriodOrEnds,
    target: Path,
    against: Against = None,
    with_provisional: WithProvisional = False,
    observed_only: ObservedOnly = False,
) -> None:
    """Write a day, a mean or an anomaly as a GeoTIFF (.tif), or every day as netCDF (.nc)."""
    chosen = parse_period(*period)
    check_output(target, (".tif", ".tiff") if against else (".tif", ".tiff", ".nc"))
    is_netcdf = target.suffix.lower() == ".nc"
    _check_mean(chosen, against, observed_only, is_daily=is_netcdf or chosen.is_day)

    from pipeline.analyse import export
    from pipeline.analyse.means import Averaging

    averaging = Averaging(with_provisional, observed_only)
    with _reading() as (connection, home):
        if against:
            export.export_anomaly(connection, home, (chosen, against), target, averaging)
        elif is_netcdf:
            export.export_netcdf(connection, home, chosen.first, chosen.last, target)
        elif chosen.is_day:
            export.export_geotiff(connection, home, chosen.first, target)
        else:
            export.export_mean(connection, home, chosen, target, averaging)
    print(target)


@app.command()
def plot(
    period: PeriodOrEnds,
    target: Path,
    against: Against = None,
    series: Annotated[
        bool, typer.Option("--series", help="Draw the daily means of zones, and not a map.")
    ] = False,
    zone: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Show only this zone. Repeat for more.")
    ] = None,
    outlines: Annotated[bool, typer.Option("--outlines", help="Outline all the zones.")] = False,
    scale: Annotated[
        tuple[float, float] | None,
        typer.Option(metavar="LOW HIGH", help="Fix the scale, in 1e15 molecules/cm2."),
    ] = None,
    with_provisional: WithProvisional = False,
    observed_only: ObservedOnly = False,
) -> None:
    """Draw a day, a mean, an anomaly or a series (.png, .pdf, .svg), or animate days (.gif)."""
    chosen, is_animated = parse_period(*period), target.suffix.lower() == ".gif"
    check_output(target, (".png", ".pdf", ".svg", *[".gif"] * (not (against or series))))
    _check_mean(chosen, against, observed_only, not series and (is_animated or chosen.is_day))
    if series and (against or outlines):
        raise typer.BadParameter("--against and --outlines are for maps, and not for --series")
    if scale and not -_LARGEST_LIMIT <= scale[0] < scale[1] <= _LARGEST_LIMIT:
        raise typer.BadParameter("--scale takes the low end first, in 1e15 molecules/cm2, as 0 8")

    from pipeline.analyse import animation, plot, series_plot
    from pipeline.analyse.drawing import PlotOptions
    from pipeline.analyse.means import Averaging

    options = PlotOptions(scale, zone or (), outlines, Averaging(with_provisional, observed_only))
    with _reading() as (connection, home):
        if series:
            series_plot.plot_series(connection, home, chosen, target, options)
        elif against:
            plot.plot_anomaly(connection, home, (chosen, against), target, options)
        elif is_animated:
            animation.animate(connection, home, chosen, target, options)
        elif chosen.is_day:
            plot.plot_day(connection, home, chosen.first, target, options)
        else:
            plot.plot_mean(connection, home, chosen, target, options)
    print(target)


@app.command()
def compare(
    period: PeriodArgument,
    against: Annotated[
        Period | None,
        typer.Argument(parser=parse_period, metavar="[PERIOD]", help="What to compare it with."),
    ] = None,
    weekends: Annotated[
        bool, typer.Option("--weekends", help="Compare the period's weekends with its other days.")
    ] = False,
    weekend_days: Annotated[
        str | None, typer.Option(metavar="DAYS", help="Such as fri,sat. By default, sat,sun.")
    ] = None,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV, and not a table.")] = False,
    with_provisional: WithProvisional = False,
    observed_only: ObservedOnly = False,
) -> None:
    """Give each zone's difference between two periods, with a 95% interval."""
    if bool(against) == (weekends or weekend_days is not None):
        raise typer.BadParameter("give either a second period or --weekends")
    _check_mean(period, against, observed_only, is_daily=False)
    weekend = _parse_weekend("sat,sun" if weekend_days is None else weekend_days)

    from pipeline.analyse.comparison import Comparison
    from pipeline.analyse.means import Averaging

    averaging = Averaging(with_provisional, observed_only)
    with _reading() as (connection, home):
        comparison = (
            Comparison.of_periods(connection, home, (period, against), averaging)
            if against
            else Comparison.of_weekends(connection, home, period, weekend, averaging)
        )
    if as_csv:
        comparison.write_csv(sys.stdout)
        print(comparison.title, *comparison.notes, sep="\n", file=sys.stderr)
    else:
        units = "Means are in 1e15 molecules/cm2."
        print(comparison.title, units, "", *comparison.table, "", *comparison.notes, sep="\n")


@app.command()
def report(period: PeriodOrEnds, target: Path, with_provisional: WithProvisional = False) -> None:
    """Write a period's bulletin, as one self-contained page (.html)."""
    chosen = parse_period(*period)
    check_output(target, (".html", ".htm"))

    from pipeline.analyse.bulletin.page import write_bulletin

    with _reading() as (connection, home):
        write_bulletin(connection, home, chosen, target, with_provisional)
    print(target)


@contextmanager
def _reading() -> Iterator[tuple[Connection, Home]]:
    from pipeline.stores.database import open_database, snapshot

    home = open_home()
    with open_database(home) as engine, snapshot(engine) as connection:
        yield connection, home


def _check_mean(
    period: Period, against: Period | None, observed_only: bool, is_daily: bool
) -> None:
    if period == against:
        raise typer.BadParameter(f"{period} cannot be compared with itself")
    if observed_only and is_daily and not against:
        raise typer.BadParameter(
            "--observed-only is for means; a day says which cells are measured"
        )


def _parse_weekend(text: str) -> list[int]:
    """A day is named by at least its first three letters."""
    weekend = []
    for word in text.replace(",", " ").title().split():
        found = [n for n, name in enumerate(WEEKDAYS) if word[2:] and name.startswith(word)]
        if not found:
            raise typer.BadParameter(f"{word!r} is no day of the week; write days as fri,sat")
        weekend += found
    if not 0 < len(set(weekend)) < len(WEEKDAYS):
        raise typer.BadParameter("--weekend-days must name one to six days")
    return list(dict.fromkeys(weekend))
