"""Writes SEVIRI scenes in the native format and cloud masks in GRIB2, for satpy and ecCodes."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import IO, Any

import eccodes
import numpy as np
from numpy.typing import NDArray
from satpy.readers.seviri_l1b_native_hdr import get_native_header, native_trailer

from pipeline.prior.seviri import DISC_PIXELS, PIXEL_METRES

PIXEL_KM = PIXEL_METRES / 1000
SATELLITE, SATELLITE_ID = "MSG3", 323
RADIANCE_PER_COUNT, SPACE_COUNT = 0.025, 51
SCAN = timedelta(minutes=12, seconds=42)
ALL_CHANNELS = (
    *("VIS006", "VIS008", "IR_016", "IR_039", "WV_062", "WV_073"),
    *("IR_087", "IR_097", "IR_108", "IR_120", "IR_134", "HRV"),
)

_EPOCH = datetime(1958, 1, 1, tzinfo=UTC)
_LINE_PREFIX_BYTES = 65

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


@dataclass(frozen=True)
class Rectangle:
    """Lines count from 1 in the south, columns from 1 in the east. The width must divide by 4."""

    lines: range
    columns: range


FULL_DISC = Rectangle(range(1, DISC_PIXELS + 1), range(1, DISC_PIXELS + 1))


def scene_id(slot: datetime) -> str:
    return f"{SATELLITE}-SEVI-MSG15-0100-NA-{slot + SCAN:%Y%m%d%H%M%S}.000000000Z-NA"


def write_native(
    file: IO[bytes], slot: datetime, rectangle: Rectangle, counts: Mapping[str, NDArray[np.uint16]]
) -> None:
    """A full disc has all twelve channels, as a real one does; those not in `counts` are empty."""
    whole = rectangle == FULL_DISC
    channels = [name for name in ALL_CHANNELS if whole or name in counts]
    file.write(_header(slot, rectangle, channels).tobytes())
    width = len(rectangle.columns)
    # HRV follows the other channels, as three lines of half the disc at three times the resolution.
    hrv = bytes(3 * (_LINE_PREFIX_BYTES + width * 3 // 2 * 10 // 8) * whole)
    for line in range(len(rectangle.lines)):
        for name in channels[: len(channels) - whole]:
            file.write(bytes(_LINE_PREFIX_BYTES))
            file.write(_ten_bits(counts[name][line]) if name in counts else bytes(width * 10 // 8))
        file.write(hrv)
    trailer = np.zeros(1, native_trailer)
    summary = trailer["15TRAILER"]["ImageProductionStats"]["ActualScanningSummary"]
    _set_time(summary["ForwardScanStart"], slot)
    _set_time(summary["ForwardScanEnd"], slot + SCAN)
    file.write(trailer.tobytes())


def _header(slot: datetime, rectangle: Rectangle, channels: list[str]) -> NDArray[Any]:
    header: NDArray[Any] = np.zeros(1, get_native_header(True))
    main = header["15_MAIN_PRODUCT_HEADER"]
    main["FormatName"]["Name"], main["FormatName"]["Value"] = f"{'FormatName':28}: ", "NATIVE"
    main["QQOV"]["Name"], main["QQOV"]["Value"] = f"{'QQOV':28}: ", "OK"
    lines, columns = rectangle.lines, rectangle.columns
    for name, value in {
        "SelectedBandIDs": "".join("X" if each in channels else "-" for each in ALL_CHANNELS),
        "SouthLineSelectedRectangle": lines[0],
        "NorthLineSelectedRectangle": lines[-1],
        "EastColumnSelectedRectangle": columns[0],
        "WestColumnSelectedRectangle": columns[-1],
        "NumberLinesVISIR": len(lines),
        "NumberColumnsVISIR": len(columns),
        "NumberLinesHRV": 3 * len(lines),
        "NumberColumnsHRV": 3 * len(columns),
    }.items():
        header["15_SECONDARY_PRODUCT_HEADER"][name]["Value"] = str(value)
    data = header["15_DATA_HEADER"]
    data["SatelliteStatus"]["SatelliteDefinition"]["SatelliteId"] = SATELLITE_ID
    data["GeometricProcessing"]["EarthModel"] = (2, 6378.169, 6356.5838, 6356.5838)
    planned = data["ImageAcquisition"]["PlannedAcquisitionTime"]
    _set_time(planned["TrueRepeatCycleStart"], slot)
    _set_time(planned["PlannedRepeatCycleEnd"], slot + timedelta(minutes=15))
    grid = data["ImageDescription"]["ReferenceGridVIS_IR"]
    grid["LineDirGridStep"], grid["ColumnDirGridStep"], grid["GridOrigin"] = PIXEL_KM, PIXEL_KM, 2
    data["ImageDescription"]["Level15ImageProduction"]["PlannedChanProcessing"] = 2
    calibration = data["RadiometricProcessing"]["Level15ImageCalibration"]
    calibration["CalSlope"] = RADIANCE_PER_COUNT
    calibration["CalOffset"] = -SPACE_COUNT * RADIANCE_PER_COUNT
    return header


def _set_time(field: NDArray[Any], time: datetime) -> None:
    since = time - _EPOCH
    field["Days"], field["Milliseconds"] = since.days, 1000 * since.seconds


def _ten_bits(counts: NDArray[np.uint16]) -> bytes:
    bits = np.unpackbits(counts.astype(">u2").view(np.uint8)).reshape(-1, 16)
    return np.packbits(bits[:, 6:]).tobytes()


def mask_id(slot: datetime) -> str:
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
