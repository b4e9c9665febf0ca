"""The commands that make maps and priors."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from flows.cli.arguments import (
    PUBLISHED_STAY,
    BoundsOption,
    InputFile,
    LastDay,
    PeriodOrEnds,
    PriorFile,
    StepOption,
    check_output,
    existing_home,
    open_home,
    parse_period,
    with_file_options,
)

if TYPE_CHECKING:
    from pipeline.home.folder import Home
    from pipeline.home.inputs import Options

_FOR_SCORE_AND_PICTURE = ("pipeline.learn.daily_score", "scipy.ndimage"), ("pipeline.analyse.plot",)
_SMALL_GRID_CELLS = 300_000

app = typer.Typer()

inputs = typer.Typer(help="The files that the maps are made from.", no_args_is_help=True)
prior = typer.Typer(help="The picture of the ground that guides filling.", no_args_is_help=True)


@app.command()
@with_file_options
def ingest(
    paths: Annotated[list[Path], typer.Argument(exists=True, readable=False)],
    revision: Annotated[
        int | None,
        typer.Option(
            min=0, max=10**15, help="A higher one replaces the gridded files that it covers."
        ),
    ] = None,
    *,
    options: Options,
) -> None:
    """Publish granules, gridded files, or folders or zips of them."""
    from flows.connect import Many, run_command

    home, given = open_home(), options.model_copy(update={"revision": revision})
    _start_workers(home)
    files = [path.absolute() for path in paths]
    print(run_command(home, "flows.maps:ingest", Many.of(files), given))


def _start_workers(home: Home) -> None:
    """They do their imports while this process imports Prefect."""
    from pipeline.core.workers import start_input_workers

    # On a large grid, these imports would save little of the time and add to the peak of memory.
    start_input_workers(*_FOR_SCORE_AND_PICTURE if home.grid.cells <= _SMALL_GRID_CELLS else ())


@inputs.command("list")
def list_inputs() -> None:
    """Show each input's id, state, days and name, and why any file was refused."""
    from pipeline.operate.listing import input_lines

    print(*input_lines(existing_home()), sep="\n")


@inputs.command()
def remove(
    names: Annotated[
        list[str], typer.Argument(help="Each is a name or an id, or the file itself.")
    ],
) -> None:
    """Take inputs out of the maps. They are set aside, and `ingest` restores them."""
    from flows.connect import Many, run_command
    from pipeline.home.inputs import KeptInputs

    home = existing_home()
    ids = [entry.input.id for entry in KeptInputs(home).named(names)]
    _start_workers(home)
    print(run_command(home, "flows.maps:remove", Many.of(ids)))


@app.command()
def backfill(period: PeriodOrEnds) -> None:
    """Publish a period from the instrument's source."""
    from flows.connect import run_command
    from pipeline.polling import source_of

    chosen, home = parse_period(*period), open_home()
    source_of(home)
    print(run_command(home, "flows.maps:backfill", chosen.first, chosen.last))


@app.command()
def refill(period: PeriodOrEnds) -> None:
    """Make a period's maps again with the current model and prior."""
    from flows.connect import run_command

    chosen, home = parse_period(*period), open_home()
    _start_workers(home)
    print(run_command(home, "flows.maps:refill", chosen.first, chosen.last))


@app.command()
@with_file_options
def fill(
    source: Annotated[Path, typer.Argument(exists=True)],
    target: Path,
    prior: PriorFile = None,
    model: Annotated[str, typer.Option(help="A shipped model, or a weights file.")] = "history",
    bounds: BoundsOption = None,
    step: StepOption = None,
    *,
    options: Options,
) -> None:
    """Fill a gridded file, a granule or a folder of either into a netCDF file. Needs no home."""
    if source.is_dir() and target.resolve().is_relative_to(source.resolve()):
        raise typer.BadParameter(f"{target} would become an input; write it outside {source}")
    check_output(target, (".nc", ".nc4"), source)

    from flows.progress import stage_bars
    from models import registry
    from pipeline.analyse.filled_file import fill_file
    from pipeline.regrid.user_files import open_user_files
    from pipeline.regrid.user_granules import Area

    weights = registry.find(model)
    with open_user_files(source, options, Area(bounds, step)) as files, stage_bars() as on_step:
        fill_file(files, target, weights, prior, on_step)
    print(target)


@prior.command()
def build(
    last: LastDay = None,
    scenes: Annotated[
        int | None, typer.Option(min=1, help="How many to average, at 271 MB each. By default 8.")
    ] = None,
) -> None:
    """Build the prior from midday SEVIRI scenes of the days up to --last, by default today."""
    from flows.connect import run_command
    from pipeline.fetch.eumetsat_login import find_login
    from pipeline.prior.scenes import check_in_view

    home = open_home()
    check_in_view(home.grid)
    find_login(home)
    print(run_command(home, "flows.prior:build_prior", last, scenes), PUBLISHED_STAY, sep="\n")


@prior.command("import")
def import_(file: InputFile) -> None:
    """Use an RGB GeoTIFF as the prior of the maps to come."""
    from pipeline.home import priors
    from pipeline.prior.picture import install_prior, read_picture

    home = open_home()
    picture = read_picture(file, home.grid)
    name = install_prior(home, picture, priors.Origin(source=f"imported from {file.name}"))
    print(f"Prior {name} covers {(picture[3] > 0).mean():.1%} of the grid.\n{PUBLISHED_STAY}")
