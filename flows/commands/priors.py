"""The `no2fill prior` commands."""

from typing import Annotated

import typer

from flows.commands.arguments import PUBLISHED_STAY, InputFile, OptionalDay, open_home

app = typer.Typer(help="The picture of the ground that guides filling.", no_args_is_help=True)


@app.command()
def build(
    last: OptionalDay = None,
    scenes: Annotated[
        int | None, typer.Option(min=1, help="How many to average, at 271 MB each. By default 8.")
    ] = None,
) -> None:
    """Build the prior from midday SEVIRI scenes of the days up to --last, by default today."""
    from flows.connect import connecting
    from pipeline.seviri.slots import check_in_view
    from pipeline.sources.eumetsat_login import find_login

    home = open_home()
    check_in_view(home.grid)
    find_login(home)
    with connecting(home):
        from flows.prior import build_prior
    print(f"{build_prior(home.path, last, scenes)}\n{PUBLISHED_STAY}")


@app.command("import")
def import_(file: InputFile) -> None:
    """Use an RGB GeoTIFF as the prior of the maps to come."""
    from pipeline import prior
    from pipeline.sources.picture import read_picture

    home = open_home()
    picture = read_picture(file, home.grid)
    name = prior.install(home, picture, prior.Origin(source=f"imported from {file.name}"))
    print(f"Prior {name} covers {(picture[3] > 0).mean():.1%} of the grid.\n{PUBLISHED_STAY}")
