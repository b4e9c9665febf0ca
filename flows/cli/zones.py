"""The commands that set up zones and layers for analysts."""

import sys
import unicodedata
from pathlib import Path
from typing import Annotated

import typer

from flows.cli.arguments import InputFile, PeriodArgument, existing_home, open_home
from pipeline.core.errors import No2fillError
from pipeline.core.text import as_percent

zones = typer.Typer(help="Named areas, with a mean for every day.", no_args_is_help=True)
layers = typer.Typer(help="Tables of one map each, for QGIS.", no_args_is_help=True)

_NAMES_SHOWN = 5
_LEAST_RADIUS_KM, _MOST_RADIUS_KM = 0.1, 1000


@zones.command()
def load(
    file: InputFile,
    name_field: Annotated[
        list[str] | None,
        typer.Option(help="The field that names zones; repeat it to join several."),
    ] = None,
    radius_km: Annotated[
        float | None, typer.Option(help="Make a circle of this radius around each point.")
    ] = None,
    layer: Annotated[str | None, typer.Option(help="For a GeoPackage with several.")] = None,
    crs: Annotated[str | None, typer.Option(help="In place of the file's, as EPSG:26191.")] = None,
    encoding: Annotated[
        str | None, typer.Option(help="A CSV's or a shapefile's, as cp1256.")
    ] = None,
    merge: Annotated[bool, typer.Option("--merge", help="Join features of one name.")] = False,
    replace: Annotated[bool, typer.Option("--replace", help="Reshape zones that exist.")] = False,
) -> None:
    """Add the polygons or points of a GeoJSON, GeoPackage, shapefile or CSV."""
    if radius_km is not None and not _LEAST_RADIUS_KM <= radius_km <= _MOST_RADIUS_KM:
        raise typer.BadParameter(f"--radius-km must be {_LEAST_RADIUS_KM} to {_MOST_RADIUS_KM}")

    from pipeline.publish import zones
    from pipeline.read.formats import errors_naming
    from pipeline.read.shapes import ZoneOptions, read_zones
    from pipeline.stores.database import open_database

    with errors_naming(file):
        options = ZoneOptions(name_field or (), layer, crs, encoding, merge, radius_km)
        shapes = read_zones(file, options)
        home = open_home()
        with open_database(home) as engine:
            off_grid = zones.add(engine, home, shapes, replace, _file_name(file))
            with engine.connect() as connection:
                mostly_off = zones.mostly_off_grid(connection, shapes.keys() - {*off_grid})
    loaded = [name for name in shapes if name not in off_grid]
    # Names with accents come first, since a wrong encoding shows in them.
    shown = "; ".join(sorted(loaded, key=str.isascii)[:_NAMES_SHOWN])
    print(f"{len(loaded)} zone(s) loaded: {shown}{'; ...' * (len(loaded) > _NAMES_SHOWN)}")
    for name, share in mostly_off.items():
        print(f"{name} is mostly off the grid: its means are of the {as_percent(share)} on it.")
    if off_grid:
        raise No2fillError(f"refused for being off the grid: {', '.join(off_grid)}")


@zones.command("list")
def list_zones() -> None:
    """Show each zone, how much of it is on the grid, and its file."""
    from pipeline.operate.listing import zone_lines

    print(*zone_lines(existing_home()), sep="\n")


@zones.command("remove")
def remove_zones(
    names: Annotated[list[str] | None, typer.Argument()] = None,
    file: Annotated[Path | None, typer.Option(help="All that were loaded from this file.")] = None,
) -> None:
    """Remove zones."""
    if not names and not file:
        raise typer.BadParameter("give names, or --file")

    from pipeline.home.zone_file import loaded_from
    from pipeline.publish import zones
    from pipeline.stores.database import open_database

    home = open_home()
    chosen = {unicodedata.normalize("NFC", name) for name in names or ()}
    chosen.update(loaded_from(home, _file_name(file)) if file else ())
    with open_database(home) as engine:
        zones.remove(engine, home, chosen)
    print(f"{len(chosen)} zone(s) removed.")


@layers.command()
def add(period: PeriodArgument) -> None:
    """Add a layer with a day's map or a longer period's mean, and print its name."""
    from pipeline.stores import layers
    from pipeline.stores.database import open_database

    layer, home = layers.Layer(period), open_home()
    with open_database(home) as engine:
        if not layers.add(engine, home, layer):
            lacking = "no final day" if layer.is_mean else "no map"
            print(f"{layer} has {lacking} yet. The layer is empty until it does.", file=sys.stderr)
    print(f"no2.{layer.table}")


@layers.command("remove")
def remove_layer(period: PeriodArgument) -> None:
    """Remove a layer. Its maps stay."""
    from pipeline.stores import layers
    from pipeline.stores.database import open_database

    layer, home = layers.Layer(period), open_home()
    with open_database(home) as engine:
        layers.remove(engine, home, layer)
    print(f"no2.{layer.table} is removed.")


def _file_name(path: Path) -> str:
    return path.name.encode(errors="replace").decode()
