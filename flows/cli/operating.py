"""The commands for operators: `status`, `check`, `verify` and `rebuild`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from flows.cli.arguments import existing_home, open_home, with_file_options
from pipeline.core import days

if TYPE_CHECKING:
    from pipeline.core.findings import Findings
    from pipeline.home.folder import Home
    from pipeline.home.inputs import Options

app = typer.Typer()


@app.command()
def status(
    json: Annotated[bool, typer.Option("--json", help="For programs.")] = False,
    only_url: Annotated[
        bool,
        typer.Option("--reader-url", help="Print only the analysts' login, password included."),
    ] = False,
) -> None:
    """Show whether today's map can be trusted. Exits 1 if the home is stale or degraded."""
    from pipeline.home.folder import default_path
    from pipeline.operate.status import Status
    from pipeline.stores.database import open_database, reader_url

    if json and only_url:
        raise typer.BadParameter("give --json or --reader-url, not both")
    if only_url:
        home = existing_home()
        with open_database(home) as engine:
            print(reader_url(engine, home).render_as_string(hide_password=False))
        return
    found = Status.of(default_path())
    print(found.model_dump_json(indent=2) if json else found)
    sys.exit(not found.healthy)


@app.command()
@with_file_options
def check(
    file: Annotated[
        Path | None,
        typer.Argument(exists=True, dir_okay=False, help="In place of the newest granule."),
    ] = None,
    *,
    options: Options,
) -> None:
    """Try the account, servers, disk, device and alerts. Then examine a granule."""
    from pipeline.operate.check import findings

    home, failed = open_home(), 0
    for finding in findings(home, file, options, _prefect_findings(home)):
        print(finding, flush=True)
        failed += finding.state == "FAIL"
    if failed:
        sys.exit(f"no2fill: {failed} check(s) failed")


@app.command()
def verify() -> None:
    """Compare the kept inputs, Zarr and PostGIS. Exits 1 where they differ."""
    from flows.progress import stage_bars
    from pipeline.operate.verify import verify
    from pipeline.stores.database import open_database
    from pipeline.stores.servers import as_command

    home = open_home()
    home.check_screening()
    with as_command(home), open_database(home) as engine, stage_bars() as on_step:
        result = verify(engine, home, on_step)
    if result.lost:
        print(*result.lost, sep="\n")
        sys.exit("no2fill: restore those from a backup, or ingest the inputs again")
    if result.waiting:
        print(f"Not checked, since the next run makes them: {days.describe(result.waiting)}")
    if result.faults:
        print(
            *(f"{days.describe(x) or 'No day'}: {fault}" for fault, x in result.faults.items()),
            sep="\n",
        )
        sys.exit("no2fill: the stores do not agree; `no2fill rebuild` remakes them")
    print(f"The inputs, Zarr and PostGIS agree on all {result.mapped_days} map(s).")


@app.command()
def rebuild() -> None:
    """Remake Zarr and PostGIS from the kept inputs. The settings give the screening."""
    from flows.progress import stage_bars
    from pipeline.operate.rebuild import rebuild
    from pipeline.stores.database import open_database
    from pipeline.stores.servers import as_command

    home = open_home()
    with as_command(home), open_database(home) as engine, stage_bars() as on_step:
        changes = rebuild(engine, home, on_step)
    remade = changes["unchanged"] + changes["published"] + changes["revised"]
    revised = changes["revised"] + changes["withdrawn"]
    print(f"{remade} map(s) remade. {revised} final day(s) changed or were withdrawn.")


def _prefect_findings(home: Home) -> Findings:
    from flows.connect import connecting
    from pipeline.core.findings import Finding, attempt

    def alert() -> Findings:
        with connecting(home) as access:
            from flows.watchdog import notify
        where = f"{access.ui_url}; {access.how_to_log_in}" if access else "at PREFECT_API_URL"
        yield Finding("ok", "Prefect", where)
        if block := home.settings.alert_block:
            notify(block, "no2fill test alert", f"`no2fill check` was run for {home.path}.")
            yield Finding("ok", "alert", f"a test alert went to {block}; see that it arrived")
        else:
            yield Finding("note", "alert", "alert_block is not set, so alerts reach only the log")

    def cluster() -> Findings:
        from flows.cluster import open_cluster

        with open_cluster(home) as opened:
            yield Finding("ok", "cluster", f"it takes {opened.count} task(s) at once")

    yield from attempt("alert", alert)
    if home.settings.dask_url:
        yield from attempt("cluster", cluster)
