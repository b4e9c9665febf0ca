"""SEVIRI's cloud mask, from GRIB2. satpy's reader would hold the disc twice over, as doubles."""

from collections.abc import Callable
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

import eccodes
import numpy as np
from numpy.typing import NDArray
from pyproj import CRS
from pyresample.geometry import AreaDefinition
from satpy.readers.core.seviri import calculate_area_extent

from pipeline.errors import BadInputError
from pipeline.grid import Grid
from pipeline.seviri.nearest import nearest_pixels

CLEAR_WATER, CLEAR_LAND, CLOUD, NO_DATA = range(4)
DISC_PIXELS = 3712
PIXEL_METRES = 3000.403165817

_PARAMETER = 7

Keys = Callable[[str], Any]


def read_cloud_mask(
    path: Path, grid: Grid, view: CRS | None = None
) -> tuple[datetime, NDArray[np.uint8]]:
    """With its scene's `view`, each cell gets the class of the very pixel that gives its colour.

    A mask states a slightly different Earth from its scene's, which would let cloud edges through.
    """
    with path.open("rb") as file:
        if (message := eccodes.codes_grib_new_from_file(file)) is None:
            raise BadInputError("it holds no cloud mask")
    try:
        key = partial(eccodes.codes_get, message)
        nearest = nearest_pixels(_area(key, view), grid)
        disc = eccodes.codes_get_float_array(message, "values").reshape(DISC_PIXELS, -1)
        time = datetime.fromisoformat(f"{key('dataDate')}T{key('dataTime'):04}Z")
    finally:
        eccodes.codes_release(message)
    return time, np.fmin(nearest.resample(disc[nearest.window]), NO_DATA).astype(np.uint8)


def _area(key: Keys, view: CRS | None) -> AreaDefinition:
    if key("parameterNumber") != _PARAMETER:
        raise BadInputError("it holds no cloud mask")
    if (key("Nx"), key("Ny"), key("numberOfDataPoints") / DISC_PIXELS) != (DISC_PIXELS,) * 3:
        raise BadInputError(f"its mask is not of {DISC_PIXELS} x {DISC_PIXELS} pixels")
    longitude = key("longitudeOfSubSatellitePointInDegrees")
    if view is None:
        a, b = (1000 * key(f"earth{axis}Axis") for axis in ("Major", "Minor"))
        view = CRS(proj="geos", lon_0=longitude, h=a * (key("NrInRadiusOfEarth") - 1), a=a, b=b)
    elif view.to_cf()["longitude_of_projection_origin"] != longitude:
        raise BadInputError("the scene and the mask are seen from different longitudes")
    edges = {"east": 1, "south": 1, "west": DISC_PIXELS, "north": DISC_PIXELS}
    steps = dict.fromkeys(("column_step", "line_step"), PIXEL_METRES)
    extent = calculate_area_extent({"center_point": key("XpInGridLengths"), **edges, **steps})
    return AreaDefinition("mask", "mask", "geos", view, DISC_PIXELS, DISC_PIXELS, extent)
