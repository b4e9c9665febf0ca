"""`verify` and `rebuild`. Neither needs Prefect."""

import sys

import typer

from flows.commands.arguments import open_home
from pipeline import days

app = typer.Typer()


@app.command()
def verify() -> None:
    """Compare the kept inputs, Zarr and PostGIS. Exits 1 where they differ."""
    from flows.progress import stage_bars
    from pipeline.database.connection import open_database
    from pipeline.recovery import verifying

    home = open_home()
    home.check_screening()
    with open_database(home) as engine, stage_bars() as on_step:
        verdict = verifying.verify(engine, home, on_step)
    if verdict.lost:
        print(*verdict.lost, sep="\n")
        sys.exit("no2fill: restore those from a backup, or ingest the inputs again")
    if verdict.waiting:
        print(f"Not checked, since the next run makes them: {days.describe(verdict.waiting)}")
    if verdict.faults:
        print(*(f"{days.describe(x)}: {fault}" for fault, x in verdict.faults.items()), sep="\n")
        sys.exit("no2fill: the stores do not agree; `no2fill rebuild` remakes them")
    print(f"The inputs, Zarr and PostGIS agree on all {verdict.mapped_days} map(s).")


@app.command()
def rebuild() -> None:
    """Remake Zarr and PostGIS from the kept inputs. The settings give the screening."""
    from flows.progress import stage_bars
    from pipeline.database.connection import open_database
    from pipeline.recovery import rebuilding

    home = open_home()
    with open_database(home) as engine, stage_bars() as on_step:
        changes = rebuilding.rebuild(engine, home, on_step)
    remade = changes["unchanged"] + changes["published"] + changes["revised"]
    revised = changes["revised"] + changes["withdrawn"]
    print(f"{remade} map(s) remade. {revised} final day(s) changed or were withdrawn.")
