"""`status` and `check`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from flows.commands.arguments import Instrument, NoData, Scale, Units, Variable, open_home

app = typer.Typer()


@app.command()
def status(
    json: Annotated[bool, typer.Option("--json", help="For programs.")] = False,
    reader_url: Annotated[
        bool,
        typer.Option("--reader-url", help="Print only the analysts' login, password included."),
    ] = False,
) -> None:
    """Show whether today's map can be trusted. Exits 1 if the home is stale or degraded."""
    from pipeline.database import reader
    from pipeline.database.connection import open_database
    from pipeline.health.status import Status
    from pipeline.home import Home, default_path

    if json and reader_url:
        raise typer.BadParameter("give --json or --reader-url, not both")
    if reader_url:
        home = Home.open(Home.existing(default_path()).path)
        with open_database(home) as engine:
            print(reader.reader_url(engine, home).render_as_string(hide_password=False))
        return
    found = Status.of(default_path())
    print(found.model_dump_json(indent=2) if json else found)
    sys.exit(not found.healthy)


@app.command()
def check(
    file: Annotated[
        Path | None,
        typer.Argument(exists=True, dir_okay=False, help="In place of the newest granule."),
    ] = None,
    units: Units = None,
    scale: Scale = None,
    nodata: NoData = None,
    instrument: Instrument = None,
    variable: Variable = None,
) -> None:
    """Try the account, servers, disk, device and alerts. Then examine a granule."""
    from flows.checking import findings
    from pipeline.sources.options import Options

    failed = 0
    options = Options(
        units=units, scale=scale, nodata=nodata, instrument=instrument, variable=variable
    )
    for finding in findings(open_home(), file, options):
        print(finding, flush=True)
        failed += finding.state == "FAIL"
    if failed:
        sys.exit(f"no2fill: {failed} check(s) failed")
