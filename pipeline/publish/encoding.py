"""Converts maps to and from the binary forms that PostGIS and PostgreSQL's COPY use."""

import struct
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy
from numpy.typing import NDArray

from models.interface import Floats, Maps
from models.windows import Box

if TYPE_CHECKING:
    from pipeline.stores.map_store import MapStore

NO_DATA = -9999.0
TABLES = ("blocks", "best_blocks")
# Each table has these arrays, given by their numpy types and those types' OIDs in PostgreSQL.
_ARRAYS = ((">f4", 700), (">f4", 700), ("?", 16))

# The fields are byte order, version, bands, cell size, corner, skew, SRID, width and height.
_RASTER_HEADER = struct.Struct("<BHH6diHH")
_BAND_HEADER = struct.Struct("<Bf")

_SIDE = 16
_CELLS = _SIDE**2
_SCATTER_CELLS = 13
# A lone cell, or a patch of equal values, has no scatter but is not exact.
_LEAST_SCATTER_SHARE, _LEAST_SCATTER_MOLECULES_CM2 = 0.1, 1e14
_EPOCH = date(2000, 1, 1)
# COPY starts with a signature, no flags and no extension, and ends with a field count of -1.
_HEADER, _TRAILER = b"PGCOPY\n\xff\r\n\0" + bytes(8), b"\xff\xff"
# Every field and every element follows its size in bytes.
_ROW = np.dtype(
    [("fields", ">i2"), ("day", ">i4", 2), ("block", ">i4", 2)]
    + [
        (str(number), [("head", ">i4", 6), ("cells", [("size", ">i4"), ("value", kind)], _CELLS)])
        for number, (kind, _) in enumerate(_ARRAYS)
    ]
)


def decode_bands(raster: bytes, shape: tuple[int, ...]) -> Floats:
    layout = [("head", f"V{_BAND_HEADER.size}"), ("cells", "<f4", shape)]
    stored = np.frombuffer(raster, layout, offset=_RASTER_HEADER.size)["cells"]
    return np.where(stored == NO_DATA, np.float32(np.nan), stored)


def sigma_for_means(maps: Maps, scatter: Callable[[], Floats] | None = None) -> Floats:
    """Where a source states no sigma, gives how far its value is likely to lie from the truth.

    A strip of a map needs `scatter`, which also looks at the rows beyond it.
    """
    is_lacking = maps.observed & np.isnan(maps.sigma) & np.isfinite(maps.best)
    if not is_lacking.any():
        return maps.sigma
    estimated = np.sqrt((maps.no2 - maps.best) ** 2 + maps.best_sigma**2)
    if (is_lacking & np.isnan(estimated)).any():
        estimated = np.where(np.isnan(estimated), (scatter or partial(_scatter, maps))(), estimated)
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


@dataclass(frozen=True)
class EncodedStrip:
    """Holds each table's rows, and each day's measured cells, which are NaN if it has a hole."""

    rows: dict[str, bytes]
    measured_cells: NDArray[np.float64]


def encode_strip(store: MapStore, chosen: Sequence[date], strip: Box) -> EncodedStrip:
    """Encodes a strip of a few days that lie close together in the store."""
    rows, columns = strip
    maps = store.read_filled(chosen[0], chosen[-1], strip)

    def scatter() -> Floats:
        above = min(rows.start, _SCATTER_CELLS)
        wider = slice(rows.start - above, min(rows.stop + _SCATTER_CELLS, store.home.grid.rows))
        around = _scatter(store.read_filled(chosen[0], chosen[-1], (wider, columns)))
        return around[:, above : above + rows.stop - rows.start]

    sigma, parts = sigma_for_means(maps, scatter), {x: [_HEADER] for x in TABLES}
    first_block = rows.start // _SIDE * -(-columns.stop // _SIDE)
    for day in chosen:
        own, own_sigma = maps[number := (day - chosen[0]).days], sigma[number]
        is_estimated = np.isnan(own.sigma) & ~np.isnan(own_sigma)
        has_best = _in_blocks(own.observed & np.isfinite(own.best)).any(1)
        for table, layers, kept in (
            ("blocks", (own.no2, own_sigma, own.observed), np.ones_like(has_best)),
            ("best_blocks", (own.best, own.best_sigma, is_estimated), has_best),
        ):
            parts[table].append(_rows(day, first_block, layers, kept))
    counts = np.where(
        np.isnan(maps.no2).any((1, 2)), np.nan, np.count_nonzero(maps.observed, (1, 2))
    )
    return EncodedStrip(
        {table: b"".join([*each, _TRAILER]) for table, each in parts.items()},
        counts[[(day - chosen[0]).days for day in chosen]],
    )


def _rows(
    day: date, first_block: int, layers: Sequence[NDArray[Any]], kept: NDArray[np.bool_]
) -> Any:
    rows = np.empty(np.count_nonzero(kept), _ROW)
    rows["fields"], rows["day"], rows["block"] = len(layers) + 2, (4, (day - _EPOCH).days), 4
    rows["block"][:, 1] = first_block + np.flatnonzero(kept)
    for number, (layer, (kind, type_id)) in enumerate(zip(layers, _ARRAYS, strict=True)):
        array = rows[str(number)]
        # The header is its size, one dimension, no NULL, the type, the length and the first index.
        array["head"] = array.dtype.itemsize - 4, 1, 0, type_id, _CELLS, 1
        array["cells"]["size"] = np.dtype(kind).itemsize
        array["cells"]["value"] = _in_blocks(layer)[kept]
    return rows.view(np.uint8)


def decode_day(copies: Mapping[str, bytes], shape: tuple[int, int]) -> tuple[Maps, Floats]:
    """Gives a day's maps and its `sigma_for_means`, with NaN for any block that is lacking."""
    down, across = (-(-size // _SIDE) for size in shape)
    blocks, best_blocks = (
        np.frombuffer(memoryview(copies[table])[len(_HEADER) : -len(_TRAILER)], _ROW)
        for table in TABLES
    )
    maps, own, of_best = (
        Maps.empty((down * across, _CELLS)),
        *(x["block"][:, 1] for x in (blocks, best_blocks)),
    )
    maps.no2[own], maps.sigma[own], maps.observed[own] = _arrays(blocks)
    for_means = maps.sigma.copy()
    # A day that was published before there were best estimates has none at all.
    if len(best_blocks):
        maps.best[:], maps.best_sigma[:] = maps.no2, maps.sigma
        maps.best[of_best], maps.best_sigma[of_best], is_estimated = _arrays(best_blocks)
        maps.sigma[of_best] = np.where(is_estimated, np.float32("nan"), maps.sigma[of_best])

    def as_map(layer: NDArray[Any]) -> NDArray[Any]:
        whole = layer.reshape(down, across, _SIDE, _SIDE).swapaxes(1, 2).reshape(down * _SIDE, -1)
        return whole[: shape[0], : shape[1]]

    return Maps(*map(as_map, vars(maps).values())), as_map(for_means)


def _arrays(rows: NDArray[Any]) -> list[NDArray[Any]]:
    return [rows[str(number)]["cells"]["value"] for number in range(len(_ARRAYS))]


def _in_blocks(layer: NDArray[Any]) -> NDArray[Any]:
    margins = [(0, -size % _SIDE) for size in layer.shape]
    if any(after for _, after in margins):
        layer = np.pad(layer, margins, constant_values=False if layer.dtype == bool else np.nan)
    return layer.reshape(len(layer) // _SIDE, _SIDE, -1, _SIDE).swapaxes(1, 2).reshape(-1, _CELLS)
