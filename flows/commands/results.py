"""The commands that read maps."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from flows.commands.arguments import (
    DEMO_FOLDER,
    Day,
    check_output,
    check_period,
    open_home,
    parse_day,
)

app = typer.Typer()


# A saved query can start with a -- comment.
@app.command(context_settings={"ignore_unknown_options": True})
def sql(query: str) -> None:
    """Run a query as the read-only role, and print CSV."""
    from pipeline.database.analyst import query_to_csv
    from pipeline.database.connection import open_database

    home = open_home()
    with open_database(home) as engine:
        query_to_csv(engine, home, query, sys.stdout)
    if home.record.contents is None:
        demo_home = home.path / DEMO_FOLDER
        hint = f" The demo's are in NO2FILL_HOME={demo_home}." * demo_home.exists()
        print(f"The home {home.path} has no maps yet.{hint}", file=sys.stderr)


@app.command()
def export(
    period: Annotated[list[str], typer.Argument(metavar="DAY | FIRST LAST")], target: Path
) -> None:
    """Write a day as a GeoTIFF (.tif), or a period as netCDF (.nc)."""
    first, last = parse_day(period[0]), parse_day(period[-1])
    if period[2:]:
        raise typer.BadParameter("give one day, or a first and a last")
    check_period(first, last)
    check_output(target, (".nc",) if period[1:] else (".tif", ".tiff", ".nc"))

    from pipeline.database.connection import open_database
    from pipeline.outputs.export import export_geotiff, export_netcdf

    home = open_home()
    with open_database(home) as engine, engine.connect() as connection:
        if target.suffix.lower() == ".nc":
            export_netcdf(connection, home, first, last, target)
        else:
            export_geotiff(connection, home, first, target)
    print(target)


@app.command()
def plot(day: Day, target: Path) -> None:
    """Draw a day before and after filling."""
    check_output(target, (".png", ".pdf", ".svg"))

    from pipeline.database.connection import open_database
    from pipeline.outputs.plot import plot_day

    home = open_home()
    with open_database(home) as engine, engine.connect() as connection:
        plot_day(connection, home, day, target)
    print(target)
