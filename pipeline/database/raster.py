"""Maps to and from PostGIS's well-known binary for rasters."""

import struct

import numpy as np

from models.interface import Maps
from pipeline.grid import Grid

NO_DATA = -9999.0

# Byte order, version, bands; cell size, corner and skew in x and y; SRID, width, height.
_HEADER = struct.Struct("<BHH6diHH")
_LITTLE_ENDIAN = 1
_SRID = 4326
_FLOAT32_WITH_NO_DATA = struct.pack("<Bf", 0x40 | 10, NO_DATA)


def encode_tiles(day: Maps, grid: Grid) -> list[bytes]:
    bands = np.stack([day.no2, np.nan_to_num(day.sigma, nan=NO_DATA), day.observed]).astype("<f4")
    tiles = []
    for rows, columns in grid.tiles:
        cells = bands[:, rows, columns]
        corner = (
            grid.west + columns.start * grid.lon_step,
            grid.north - rows.start * grid.lat_step,
        )
        placement = (grid.lon_step, -grid.lat_step, *corner, 0, 0, _SRID)
        header = _HEADER.pack(_LITTLE_ENDIAN, 0, len(cells), *placement, *cells.shape[:0:-1])
        tiles.append(header + b"".join(_FLOAT32_WITH_NO_DATA + band.tobytes() for band in cells))
    return tiles


def decode_tiles(tiles: list[bytes], grid: Grid) -> Maps:
    bands = np.empty((3, *grid.shape), np.float32)
    for tile, (rows, columns) in zip(tiles, grid.tiles, strict=True):
        target = bands[:, rows, columns]
        layout = [("head", f"V{len(_FLOAT32_WITH_NO_DATA)}"), ("cells", "<f4", target.shape[1:])]
        target[:] = np.frombuffer(tile, layout, offset=_HEADER.size)["cells"]
    no2, sigma, observed = bands
    return Maps(no2, np.where(sigma == NO_DATA, np.float32("nan"), sigma), observed == 1)
