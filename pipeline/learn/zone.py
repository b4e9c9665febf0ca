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

_WRAPPED_EDGE_DEGREES = 270


def cells_in_zone(zone: str, grid: Grid, home_path: Path) -> NDArray[np.bool_]:
    """`zone` is the name of one of the home's zones, or else a file, all of whose shapes count."""
    home = Home.if_present(home_path)
    if known := home and read_zone_file(home).get(unicodedata.normalize("NFC", zone)):
        shapes = [known.shape]
    elif Path(zone).is_file():
        with errors_naming(Path(zone)):
            shapes = list(read_zones(Path(zone), ZoneOptions(merge=True)).values())
    else:
        raise No2fillError(f"{zone!r} is neither a file nor a zone that no2.zones lists")
    cells = np.zeros(grid.shape, bool)
    for polygon in shapely.get_parts(shapely.get_parts(shapely.from_wkb(shapes))):
        if rings := [_inside(ring, grid) for ring in shapely.get_rings(polygon)]:
            cells |= rings[0] & ~np.any(rings[1:], 0)
    if not cells.any():
        raise No2fillError(f"{zone!r} holds the centre of no cell of the grid ({grid})")
    return cells


def _inside(ring: shapely.LinearRing, grid: Grid) -> NDArray[np.bool_]:
    """As in SQL, a long edge goes the short way round, unless the ring circles the Earth."""
    lons, lats = shapely.get_coordinates(ring).T
    turned = np.unwrap(lons, _WRAPPED_EDGE_DEGREES, period=360)
    shape = shapely.Polygon(np.column_stack([turned, lats]))
    if not np.isclose(turned[0], turned[-1]) or not shape.area:
        shape = shapely.Polygon(ring)
    turns = [shapely.intersects_xy(shape, grid.lons + x, grid.lats[:, None]) for x in TURNS_DEGREES]
    return np.asarray(np.any(turns, 0))
