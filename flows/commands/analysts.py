"""`zones` and `layers`: what an operator sets up for analysts."""

import sys
import unicodedata
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from flows.commands.arguments import InputFile, open_home, parse_day

if TYPE_CHECKING:
    from pipeline.database.layers import Layer

zones = typer.Typer(help="Named areas, with a mean for every day.", no_args_is_help=True)
layers = typer.Typer(help="Tables of one map each, for QGIS.", no_args_is_help=True)

_NAMES_SHOWN = 5

Period = Annotated[str, typer.Argument(metavar="DAY | MONTH", help="YYYY-MM-DD, or YYYY-MM.")]


@zones.command()
def load(
    file: InputFile,
    name_field: Annotated[
        list[str] | None,
        typer.Option(help="The field that names zones; repeat it to join several."),
    ] = None,
    layer: Annotated[str | None, typer.Option(help="For a GeoPackage with several.")] = None,
    crs: Annotated[str | None, typer.Option(help="In place of the file's, as EPSG:26191.")] = None,
    encoding: Annotated[str | None, typer.Option(help="A shapefile's, such as cp1256.")] = None,
    merge: Annotated[bool, typer.Option("--merge", help="Join features of one name.")] = False,
    replace: Annotated[bool, typer.Option("--replace", help="Reshape zones that exist.")] = False,
) -> None:
    """Add the polygons of a GeoJSON, GeoPackage or shapefile."""
    from pipeline.database.connection import open_database
    from pipeline.sources.formats import naming
    from pipeline.zones import keeping
    from pipeline.zones.reading import ZoneOptions, read_zones

    with naming(file):
        shapes = read_zones(file, ZoneOptions(name_field or (), layer, crs, encoding, merge))
        home = open_home()
        with open_database(home) as engine:
            off_grid = keeping.add(engine, home, shapes, replace, _file_name(file))
    loaded = [name for name in shapes if name not in off_grid]
    # Those with accents first, since a wrong encoding shows in them.
    shown = "; ".join(sorted(loaded, key=str.isascii)[:_NAMES_SHOWN])
    print(f"{len(loaded)} zone(s) loaded: {shown}{'; ...' * (len(loaded) > _NAMES_SHOWN)}")
    if off_grid:
        sys.exit(f"no2fill: refused for being off the grid: {', '.join(off_grid)}")


@zones.command("remove")
def remove_zones(
    names: Annotated[list[str] | None, typer.Argument()] = None,
    file: Annotated[Path | None, typer.Option(help="All that were loaded from this file.")] = None,
) -> None:
    """Remove zones."""
    if not names and not file:
        raise typer.BadParameter("give names, or --file")

    from pipeline.database.connection import open_database
    from pipeline.zones import keeping

    home = open_home()
    chosen = {unicodedata.normalize("NFC", name) for name in names or ()}
    chosen.update(keeping.loaded_from(home, _file_name(file)) if file else ())
    with open_database(home) as engine:
        keeping.remove(engine, home, chosen)
    print(f"{len(chosen)} zone(s) removed.")


@layers.command()
def add(period: Period) -> None:
    """Add a layer with a day's map or a month's mean, and print its name."""
    from pipeline.database import layers as tables
    from pipeline.database.connection import open_database

    layer, home = _layer(period), open_home()
    with open_database(home) as engine:
        if not tables.add(engine, home, layer):
            lacking = "no final day" if layer.is_month else "no map"
            print(f"{layer} has {lacking} yet. The layer is empty until it does.", file=sys.stderr)
    print(f"no2.{layer.table}")


@layers.command("remove")
def remove_layer(period: Period) -> None:
    """Remove a layer. Its maps stay."""
    from pipeline.database import layers as tables
    from pipeline.database.connection import open_database

    layer, home = _layer(period), open_home()
    with open_database(home) as engine:
        tables.remove(engine, home, layer)
    print(f"no2.{layer.table} is removed.")


def _file_name(path: Path) -> str:
    return path.name.encode(errors="replace").decode()


def _layer(period: str) -> Layer:
    from pipeline.database.layers import Layer

    try:
        layer = Layer.parse(period)
    except ValueError:
        raise typer.BadParameter(f"{period!r} is neither YYYY-MM-DD nor YYYY-MM") from None
    parse_day(str(layer.first))
    return layer
