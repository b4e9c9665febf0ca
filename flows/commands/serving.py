"""`demo`, `init`, `serve` and `stop`."""

from pathlib import Path
from typing import Annotated

import typer

from flows.commands.arguments import DEMO_FOLDER, open_home

app = typer.Typer()


@app.command()
def demo(
    exit_: Annotated[bool, typer.Option("--exit", help="Stop once the results are shown.")] = False,
) -> None:
    """Run the whole service on simulated Morocco data."""
    from flows.demo import run_demo
    from pipeline.home import default_path

    run_demo(default_path() / DEMO_FOLDER, keep_serving=not exit_)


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
def stop() -> None:
    """Stop `serve` and the embedded servers, the demo's included."""
    from pipeline.home import Home, default_path
    from pipeline.servers.shutdown import stop_all

    paths = (default_path() / DEMO_FOLDER, default_path())
    stopped = [name for home in map(Home.if_present, paths) if home for name in stop_all(home)]
    print(f"Stopped {', '.join(stopped)}." if stopped else "Nothing was running.")
