"""Converts maps to and from the binary forms that PostGIS and PostgreSQL's COPY use."""

import struct
from datetime import date
from typing import Any

import numpy as np
from numpy.typing import NDArray

from models.interface import Maps
from pipeline.core.grid import Grid

NO_DATA = -9999.0

# The fields are byte order, version, bands, cell size, corner, skew, SRID, width and height.
_RASTER_HEADER = struct.Struct("<BHH6diHH")
_LITTLE_ENDIAN = 1
_SRID = 4326
_FLOAT32_WITH_NO_DATA = struct.pack("<Bf", 0x40 | 10, NO_DATA)

_SIDE = 16
_CELLS = _SIDE**2
_EPOCH = date(2000, 1, 1)
# COPY starts with a signature, no flags and no extension, and ends with a field count of -1.
_HEADER, _TRAILER = b"PGCOPY\n\xff\r\n\0" + bytes(8), b"\xff\xff"
# Each array has a numpy type for its elements, and that type's OID in PostgreSQL.
_ARRAYS = {"no2": (">f4", 700), "sigma": (">f4", 700), "observed": ("?", 16)}
_ROW = np.dtype(
    [("fields", ">i2"), ("day", ">i4", 2), ("block", ">i4", 2)]
    + [
        (name, [("head", ">i4", 6), ("cells", [("size", ">i4"), ("value", kind)], _CELLS)])
        for name, (kind, _) in _ARRAYS.items()
    ]
)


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
        header = _RASTER_HEADER.pack(_LITTLE_ENDIAN, 0, len(cells), *placement, *cells.shape[:0:-1])
        tiles.append(header + b"".join(_FLOAT32_WITH_NO_DATA + band.tobytes() for band in cells))
    return tiles


def decode_tiles(tiles: list[bytes], grid: Grid) -> Maps:
    bands = np.empty((3, *grid.shape), np.float32)
    for tile, (rows, columns) in zip(tiles, grid.tiles, strict=True):
        target = bands[:, rows, columns]
        layout = [("head", f"V{len(_FLOAT32_WITH_NO_DATA)}"), ("cells", "<f4", target.shape[1:])]
        target[:] = np.frombuffer(tile, layout, offset=_RASTER_HEADER.size)["cells"]
    no2, sigma, observed = bands
    return Maps(no2, np.where(sigma == NO_DATA, np.float32("nan"), sigma), observed == 1)


def encode_blocks(day: date, maps: Maps) -> bytes:
    layers = {name: _in_blocks(getattr(maps, name)) for name in _ARRAYS}
    rows = np.empty(len(layers["no2"]), _ROW)
    # Every field and element follows its size in bytes.
    rows["fields"], rows["day"], rows["block"] = len(_ARRAYS) + 2, (4, (day - _EPOCH).days), 4
    rows["block"][:, 1] = np.arange(len(rows))
    for name, (kind, type_id) in _ARRAYS.items():
        # The header is its size, one dimension, no NULL, the type, the length and the first index.
        rows[name]["head"] = _ROW[name].itemsize - 4, 1, 0, type_id, _CELLS, 1
        rows[name]["cells"]["size"] = np.dtype(kind).itemsize
        rows[name]["cells"]["value"] = layers[name]
    return _HEADER + rows.tobytes() + _TRAILER


def _in_blocks(layer: NDArray[Any]) -> NDArray[Any]:
    margins = [(0, -size % _SIDE) for size in layer.shape]
    padded = np.pad(layer, margins, constant_values=False if layer.dtype == bool else np.nan)
    return padded.reshape(len(padded) // _SIDE, _SIDE, -1, _SIDE).swapaxes(1, 2).reshape(-1, _CELLS)
