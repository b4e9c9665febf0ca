"""Converts maps to and from the binary forms that PostGIS and PostgreSQL's COPY use."""

import struct
from collections.abc import Sequence
from dataclasses import fields
from datetime import date
from typing import Any

import numpy as np
import scipy
from numpy.typing import NDArray

from models.interface import Floats, Maps
from pipeline.core.grid import Grid

NO_DATA = -9999.0

# The fields are byte order, version, bands, cell size, corner, skew, SRID, width and height.
_RASTER_HEADER = struct.Struct("<BHH6diHH")
_LITTLE_ENDIAN = 1
_SRID = 4326
_FLOAT32_WITH_NO_DATA = struct.pack("<Bf", 0x40 | 10, NO_DATA)

_SIDE = 16
_CELLS = _SIDE**2
_SCATTER_CELLS = 13
# A lone cell, or a patch of equal values, has no scatter but is not exact.
_LEAST_SCATTER_SHARE, _LEAST_SCATTER_MOLECULES_CM2 = 0.1, 1e14
_EPOCH = date(2000, 1, 1)
# COPY starts with a signature, no flags and no extension, and ends with a field count of -1.
_HEADER, _TRAILER = b"PGCOPY\n\xff\r\n\0" + bytes(8), b"\xff\xff"
# Each kind of array has a numpy type for its elements, and that type's OID in PostgreSQL.
_ELEMENTS = {"f": (">f4", 700), "b": ("?", 16)}


def encode_tiles(day: Maps, grid: Grid) -> list[bytes]:
    bands = np.array(list(vars(day).values()), "<f4")
    bands[np.isnan(bands)] = NO_DATA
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
    """A tile that was published before there were best estimates has only three bands."""
    bands = np.full((len(fields(Maps)), *grid.shape), np.nan, np.float32)
    for tile, (rows, columns) in zip(tiles, grid.tiles, strict=True):
        stored = decode_bands(tile, bands[0, rows, columns].shape)
        bands[: len(stored), rows, columns] = stored
    no2, sigma, observed, best, best_sigma = bands
    return Maps(no2, sigma, observed == 1, best, best_sigma)


def decode_bands(raster: bytes, shape: tuple[int, ...]) -> Floats:
    layout = [("head", f"V{len(_FLOAT32_WITH_NO_DATA)}"), ("cells", "<f4", shape)]
    stored = np.frombuffer(raster, layout, offset=_RASTER_HEADER.size)["cells"]
    return np.where(stored == NO_DATA, np.float32(np.nan), stored)


def sigma_for_means(maps: Maps) -> Floats:
    """Where a source states no sigma, gives how far its value is likely to lie from the truth."""
    is_lacking = maps.observed & np.isnan(maps.sigma) & np.isfinite(maps.best)
    # `verify` compares these bytes, and unlike `hypot` a square root is the same on any processor.
    estimated = np.sqrt((maps.no2 - maps.best) ** 2 + maps.best_sigma**2)
    if np.isnan(estimated[is_lacking]).any():
        estimated = np.where(np.isnan(estimated), _scatter(maps), estimated)
    return np.where(is_lacking, estimated, maps.sigma)


def _scatter(maps: Maps) -> Floats:
    """Gives the measurements' local standard deviation, for a model that has no best estimate."""
    measured = np.where(maps.observed, maps.no2, 0).astype(np.float64)
    weight, total, squares = (
        scipy.ndimage.uniform_filter(each, _SCATTER_CELLS, axes=(-2, -1))
        for each in (1.0 * maps.observed, measured, measured**2)
    )
    weight = weight.clip(_SCATTER_CELLS**-2)
    least = (_LEAST_SCATTER_SHARE * abs(measured)).clip(_LEAST_SCATTER_MOLECULES_CM2)
    variance = squares / weight - (total / weight) ** 2
    return np.asarray(np.sqrt(variance.clip(least**2)), np.float32)


def encode_blocks(day: date, maps: Maps) -> dict[str, bytes]:
    """Gives the rows of each table of blocks."""
    sigma = sigma_for_means(maps)
    usual, is_estimated = (maps.no2, sigma, maps.observed), np.isnan(maps.sigma) & ~np.isnan(sigma)
    has_best = _in_blocks(maps.observed & np.isfinite(maps.best)).any(1)
    return {
        "blocks": _copy_rows(day, usual, np.ones_like(has_best)),
        "best_blocks": _copy_rows(day, (maps.best, maps.best_sigma, is_estimated), has_best),
    }


def _copy_rows(day: date, layers: Sequence[NDArray[Any]], chosen: NDArray[np.bool_]) -> bytes:
    elements = [_ELEMENTS[each.dtype.kind] for each in layers]
    arrays = [
        (str(number), [("head", ">i4", 6), ("cells", [("size", ">i4"), ("value", kind)], _CELLS)])
        for number, (kind, _) in enumerate(elements)
    ]
    layout = np.dtype([("fields", ">i2"), ("day", ">i4", 2), ("block", ">i4", 2), *arrays])
    rows = np.empty(np.count_nonzero(chosen), layout)
    # Every field and element follows its size in bytes.
    rows["fields"], rows["day"], rows["block"] = len(layers) + 2, (4, (day - _EPOCH).days), 4
    rows["block"][:, 1] = np.flatnonzero(chosen)
    for (name, _), layer, (kind, type_id) in zip(arrays, layers, elements, strict=True):
        # The header is its size, one dimension, no NULL, the type, the length and the first index.
        rows[name]["head"] = layout[name].itemsize - 4, 1, 0, type_id, _CELLS, 1
        rows[name]["cells"]["size"] = np.dtype(kind).itemsize
        rows[name]["cells"]["value"] = _in_blocks(layer)[chosen]
    return _HEADER + rows.tobytes() + _TRAILER


def _in_blocks(layer: NDArray[Any]) -> NDArray[Any]:
    margins = [(0, -size % _SIDE) for size in layer.shape]
    padded = np.pad(layer, margins, constant_values=False if layer.dtype == bool else np.nan)
    return padded.reshape(len(padded) // _SIDE, _SIDE, -1, _SIDE).swapaxes(1, 2).reshape(-1, _CELLS)
