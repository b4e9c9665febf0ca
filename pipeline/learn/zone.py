"""Finds the cells of a grid that lie in a zone, for `evaluate`."""

import unicodedata
from pathlib import Path

import numpy as np
import shapely
from numpy.typing import NDArray

from pipeline.core.errors import No2fillError
from pipeline.core.grid import TURNS_DEGREES, Grid
from pipeline.home.folder import Home
from pipeline.home.zone_file import read_zone_file
from pipeline.read.formats import errors_naming
from pipeline.read.shapes import ZoneOptions, read_zones


def cells_in_zone(zone: str, grid: Grid, home_path: Path) -> NDArray[np.bool_]:
    """`zone` is the name of one of the home's zones, or else a file, all of whose shapes count."""
    home = Home.if_present(home_path)
    if known := home and read_zone_file(home).get(unicodedata.normalize("NFC", zone)):
        shapes = [known.shape]
    elif Path(zone).is_file():
        with errors_naming(Path(zone)):
            shapes = list(read_zones(Path(zone), ZoneOptions()).values())
    else:
        raise No2fillError(f"{zone!r} is neither a file nor a zone that no2.zones lists")
    cells = np.zeros(grid.shape, bool)
    for shape in shapely.from_wkb(shapes):
        for turn in TURNS_DEGREES:
            cells |= shapely.intersects_xy(shape, grid.lons + turn, grid.lats[:, None])
    if not cells.any():
        raise No2fillError(f"{zone!r} holds the centre of no cell of the grid ({grid})")
    return cells
