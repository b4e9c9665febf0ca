"""The `no2fill` command."""

import logging
import sys
from pathlib import Path
from typing import Annotated

import typer

from flows import (
    analyst_commands,
    health_commands,
    home_model_commands,
    model_commands,
    prior_commands,
    recovery_commands,
)
from flows.arguments import (
    Day,
    Instrument,
    Units,
    Variable,
    check_output,
    check_period,
    open_home,
    parse_day,
)
from flows.memory import reuse_freed_memory
from models.errors import ModelError
from pipeline.errors import No2fillError

# Typer's own tracebacks can print local variables, and with them passwords.
app = typer.Typer(
    help="Complete daily NO2 maps from cloud-holed satellite data.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.add_typer(model_commands.app)
app.add_typer(home_model_commands.app, name="models")
app.add_typer(prior_commands.app, name="prior")
app.add_typer(analyst_commands.zones, name="zones")
app.add_typer(analyst_commands.layers, name="layers")
app.add_typer(health_commands.app)
app.add_typer(recovery_commands.app)

_DEMO_FOLDER = "demo"


@app.command()
def demo(
    exit_: Annotated[bool, typer.Option("--exit", help="Stop once the results are shown.")] = False,
) -> None:
    """Run the whole service on simulated Morocco data."""
    from flows.demo import run_demo
    from pipeline.home import default_path

    run_demo(default_path() / _DEMO_FOLDER, keep_serving=not exit_)


@app.command()
def init(
    grid_like: Annotated[
        Path | None,
        typer.Option(exists=True, dir_okay=False, help="Take the grid of this netCDF or GeoTIFF."),
    ] = None,
) -> None:
    """Create a home. Optional for Morocco."""
    from pipeline.home import Home, default_path
    from pipeline.sources import opening

    home = Home.open(default_path(), opening.grid_like(grid_like) if grid_like else None)
    print(f"{home.path}: {home.grid}")


@app.command()
def serve(
    pool: Annotated[
        str | None, typer.Option(help="Be the worker of this Prefect work pool.")
    ] = None,
) -> None:
    """Poll the Data Store and publish maps, until stopped."""
    from flows import service

    service.serve(open_home(), pool)


@app.command()
def ingest(
    paths: Annotated[list[Path], typer.Argument(exists=True, readable=False)],
    units: Units = None,
    instrument: Instrument = None,
    variable: Variable = None,
    revision: Annotated[
        int | None,
        typer.Option(min=0, max=10**15, help="Where gridded files overlap, the highest wins."),
    ] = None,
) -> None:
    """Publish granules, gridded files, or folders or zips of them."""
    from flows.connect import connecting
    from pipeline.helpers import start_readers
    from pipeline.sources.options import Options

    home = open_home()
    with connecting(home):
        start_readers()
        from flows import maps
    options = Options(units=units, instrument=instrument, variable=variable, revision=revision)
    print(maps.ingest(home.path, maps.Files.under(paths), options))


@app.command()
def backfill(first: Day, last: Day) -> None:
    """Publish a period from the Data Store, both days included."""
    from flows.connect import connecting
    from pipeline.fetching import check_can_fetch

    check_period(first, last)
    home = open_home()
    check_can_fetch(home)
    with connecting(home):
        from flows import fetch
    print(fetch.backfill(home.path, first, last))


@app.command()
def refill(first: Day, last: Day) -> None:
    """Make a period's maps again with the current model and prior."""
    from flows.connect import connecting

    check_period(first, last)
    home = open_home()
    with connecting(home):
        from flows import maps
    print(maps.refill(home.path, first, last))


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
        demo_home = home.path / _DEMO_FOLDER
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


@app.command()
def stop() -> None:
    """Stop `serve` and the embedded servers, the demo's included."""
    from pipeline.home import Home, default_path
    from pipeline.servers.shutdown import stop_all

    paths = (default_path() / _DEMO_FOLDER, default_path())
    stopped = [name for home in map(Home.if_present, paths) if home for name in stop_all(home)]
    print(f"Stopped {', '.join(stopped)}." if stopped else "Nothing was running.")


def main() -> None:
    reuse_freed_memory()
    for package in ("flows", "models", "pipeline"):
        logger = logging.getLogger(package)
        logger.addHandler(logging.StreamHandler())
        logger.setLevel(logging.INFO)
        logger.propagate = False
    try:
        app()
    except (No2fillError, ModelError, OSError) as error:
        if summary := getattr(error, "summary", ""):
            print(summary)
        sys.exit(f"no2fill: {error}")
