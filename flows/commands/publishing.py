"""The commands that make maps."""

from pathlib import Path
from typing import Annotated

import typer

from flows.commands.arguments import (
    Day,
    Instrument,
    NoData,
    Scale,
    Units,
    Variable,
    check_period,
    open_home,
)

app = typer.Typer()


@app.command()
def ingest(
    paths: Annotated[list[Path], typer.Argument(exists=True, readable=False)],
    units: Units = None,
    scale: Scale = None,
    nodata: NoData = None,
    instrument: Instrument = None,
    variable: Variable = None,
    revision: Annotated[
        int | None,
        typer.Option(min=0, max=10**15, help="Where gridded files overlap, the highest wins."),
    ] = None,
) -> None:
    """Publish granules, gridded files, or folders or zips of them."""
    from flows.connect import connecting
    from pipeline.readers import start_readers
    from pipeline.sources.options import Options

    home = open_home()
    with connecting(home):
        start_readers()
        from flows import maps
    options = Options(
        units=units,
        scale=scale,
        nodata=nodata,
        instrument=instrument,
        variable=variable,
        revision=revision,
    )
    print(maps.ingest(home.path, maps.Files.under(paths), options))


@app.command()
def backfill(first: Day, last: Day) -> None:
    """Publish a period from the Data Store, both days included."""
    from flows.connect import connecting
    from pipeline.inputs.fetching import check_can_fetch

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
