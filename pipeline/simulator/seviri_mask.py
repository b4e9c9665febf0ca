"""Writes SEVIRI cloud masks in GRIB2, with the keys of a real one."""

from datetime import datetime

import eccodes
import numpy as np
from numpy.typing import NDArray

from pipeline.seviri.cloud_mask import DISC_PIXELS
from pipeline.simulator.seviri_native import SATELLITE

_KEYS = {
    "discipline": 3,
    "centre": 254,
    "gridDefinitionTemplateNumber": 90,
    "shapeOfTheEarth": 3,
    "scaleFactorOfEarthMajorAxis": 4,
    "scaledValueOfEarthMajorAxis": 63781400,
    "scaleFactorOfEarthMinorAxis": 4,
    "scaledValueOfEarthMinorAxis": 63567550,
    "Nx": DISC_PIXELS,
    "Ny": DISC_PIXELS,
    "numberOfDataPoints": DISC_PIXELS**2,
    "latitudeOfSubSatellitePoint": 0,
    "longitudeOfSubSatellitePoint": 0,
    "dx": 3622,
    "dy": 3610,
    "Xp": 1856000,
    "Yp": 1856000,
    "scanningMode": 192,
    "Nr": 6610700,
    "productDefinitionTemplateNumber": 30,
    "parameterCategory": 0,
    "parameterNumber": 7,
    "bitsPerValue": 2,
}


def product_id(slot: datetime) -> str:
    return f"{SATELLITE}-SEVI-MSGCLMK-0100-0100-{slot:%Y%m%d%H%M%S}.000000000Z-NA"


def encode_mask(slot: datetime, classes: NDArray[np.uint8]) -> bytes:
    """`classes` covers the disc, from the south-east corner."""
    message = eccodes.codes_grib_new_from_samples("GRIB2")
    try:
        times = {"dataDate": int(f"{slot:%Y%m%d}"), "dataTime": int(f"{slot:%H%M}")}
        for key, value in (_KEYS | times).items():
            eccodes.codes_set(message, key, value)
        eccodes.codes_set_values(message, classes.ravel().astype(np.float64))
        return bytes(eccodes.codes_get_message(message))
    finally:
        eccodes.codes_release(message)
