"""Gridded NO2 in a netCDF file or a Zarr store: its variables, axes and days."""

from collections.abc import Hashable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from pyproj import CRS

from pipeline.core import units
from pipeline.core.errors import BadInputError
from pipeline.core.grid import Doubles
from pipeline.core.settings import Quantity
from pipeline.home.inputs import Options
from pipeline.read import labels
from pipeline.read.axes import SAME_EDGE_CELLS, Axes, check_length
from pipeline.read.gaps import Packing
from pipeline.read.gridded import Band, Gridded
from pipeline.read.netcdf_groups import open_groups, with_coordinates
from pipeline.read.netcdf_times import TimeAxis

_AXIS_WORDS = {
    "x": {"lon", "longitude", "x", "degrees_east", "projection_x_coordinate", "grid_longitude"},
    "y": {"lat", "latitude", "y", "degrees_north", "projection_y_coordinate", "grid_latitude"},
}
_BLOCK_VALUES = 2**24
_GOOD = ("normal", "good", "best")


@contextmanager
def open_netcdf(path: Path, options: Options, quantity: Quantity | None) -> Iterator[Gridded]:
    with _open_maps(path) as maps:
        descriptions = {name: _description(group[name]) for name, group in maps.items()}
        if not (options.variable or options.has_first_rules):
            # CAMS has the mixing ratio beside the column.
            in_air = {x for x in maps if labels.is_concentration(_text(maps[x][x], "units"))}
            descriptions = {
                x: y for x, y in descriptions.items() if x not in in_air
            } or descriptions
        name = labels.choose_variable(descriptions, options.variable, quantity)
        if not options.has_first_rules:
            labels.refuse_other_gas(f"{name} {descriptions[name]}", path.name)
        group = maps[name]
        no2 = group[name]
        factor = options.factor(_text(no2, "units", "unit", "Units"))
        time = TimeAxis.of(group, name, path.name, options)
        sigma, sigma_factor = _sigma(group, name, factor)

        def layer(variable: str | None) -> Band | None:
            fits = variable in group and set(group[variable].dims) == set(no2.dims)
            return _layer(group[variable], time, options) if fits else None

        yield Gridded(
            axes=_axes(group, no2, uses_bounds=not options.has_first_rules),
            times=time.times,
            instrument=_text(group, "instrument", "sensor", "InstrumentName")
            or _text(no2, "instrument"),
            quantity=labels.stated_quantity(
                f"{name} {descriptions[name]}", _text(group, "quantity"), path.name
            ),
            no2=_layer(no2, time, options),
            factor=factor,
            sigma=layer(sigma),
            sigma_factor=sigma_factor,
            weight=layer("weight"),
            observed=layer("observed"),
            quality=None if options.has_first_rules else _quality(maps, no2, time, options),
            is_bare_date=time.is_bare_date,
            has_overpass_times=time.has_overpass_times,
        )


def netcdf_axes(path: Path) -> Axes:
    with _open_maps(path) as maps:
        name = "no2" if "no2" in maps else next(iter(maps))
        return _axes(maps[name], maps[name][name])


@contextmanager
def _open_maps(path: Path) -> Iterator[Mapping[str, xr.Dataset]]:
    """Yields the name of each variable that lies on two map axes, with the group that holds it."""
    with ExitStack() as stack:
        groups, maps = open_groups(path), {}
        for opened in groups.values():
            check_length(max(stack.enter_context(opened).sizes.values(), default=0))
        for key in groups:
            group = with_coordinates(groups, key)
            for name, variable in group.data_vars.items():
                if all(_axis(variable, axis) is not None for axis in "xy"):
                    maps[str(name)] = group
        if not maps:
            raise BadInputError("it has no variable on one-dimensional latitude and longitude axes")
        yield maps


def _axis(variable: xr.DataArray, axis: str) -> xr.DataArray | None:
    for name, coordinate in variable.coords.items():
        words = (name, coordinate.attrs.get("units"), coordinate.attrs.get("standard_name"))
        if coordinate.ndim == 1 and _AXIS_WORDS[axis] & {str(word).lower() for word in words}:
            return variable[name]
    return None


def _map_axes(variable: xr.DataArray) -> tuple[xr.DataArray, xr.DataArray]:
    x, y = _axis(variable, "x"), _axis(variable, "y")
    if x is None or y is None or x.dims == y.dims:
        raise BadInputError(f"{variable.name} is a list of points, not a grid")
    return x, y


def _axes(group: xr.Dataset, variable: xr.DataArray, uses_bounds: bool = True) -> Axes:
    x, y = _map_axes(variable)
    mapping = _text(variable, "grid_mapping")
    crs = CRS.from_cf(dict(group[mapping].attrs)) if mapping in group else None
    # Xee names the system in an attribute.
    if (
        crs is None
        and x.name in ("x", "X")
        and (named := _text(variable, "crs") or _text(group, "crs"))
    ):
        crs = CRS.from_user_input(named)
    if crs is None and x.name == "x" and "degree" not in (_text(x, "units") or ""):
        raise BadInputError("its x and y are not in degrees, and it names no projection")
    metres = 1000 if _text(x, "units") == "km" else 1
    across, down = (
        (axis.values.astype(np.float64) + (_to_centres(group, axis) if uses_bounds else 0)) * metres
        for axis in (x, y)
    )
    return Axes.of(across, down, crs)


def _to_centres(group: xr.Dataset, axis: xr.DataArray) -> float:
    """Gives the shift from the coordinates to their cells' centres. Some files give corners."""
    names = (axis.attrs.get("bounds"), f"{axis.name}_bounds", f"{axis.name}_bnds")
    bounds = next((group[name] for name in names if name in group), None)
    if bounds is None or axis.dims[0] not in bounds.dims or bounds.size != 2 * axis.size:
        return 0
    first, last = bounds.transpose(axis.dims[0], ...).values.astype(np.float64).T
    # The median passes over half cells at the poles, and a cell whose longitude wraps.
    shift = float(np.median((first + last) / 2 - axis.values))
    return shift if abs(shift) > SAME_EDGE_CELLS * np.median(abs(last - first)) else 0


def _quality(
    maps: Mapping[str, xr.Dataset], no2: xr.DataArray, time: TimeAxis, options: Options
) -> tuple[Band, list[float]] | None:
    """Finds a CF quality flag in any group, as TEMPO has, and its values that mark good cells."""
    for name, group in maps.items():
        flag = group[name]
        meanings = str(flag.attrs.get("flag_meanings", "")).casefold().split()
        values = np.ravel(flag.attrs.get("flag_values", [])).tolist()
        good = [x for x, word in zip(values, meanings, strict=False) if word.startswith(_GOOD)]
        good = good or labels.GOOD_FLAGS.get(name, [])
        if "quality" in name.casefold() and good and dict(flag.sizes) == dict(no2.sizes):
            return _layer(flag, time, options), good
    return None


def _sigma(group: xr.Dataset, name: str, factor: float) -> tuple[str | None, float]:
    for candidate in labels.sigma_names(name):
        if candidate in group:
            unit = _text(group[candidate], "units")
            if own := (units.factor(unit) if unit else factor):
                return candidate, own
    return None, 1.0


def _layer(variable: xr.DataArray, time: TimeAxis, options: Options) -> Band:
    (x,), (y,) = (axis.dims for axis in _map_axes(variable))
    for dimension, size in variable.sizes.items():
        if size != 1 and dimension not in (x, y, *time.dimensions):
            raise BadInputError(f"its dimension {dimension!r} is neither a CF time nor a map axis")
    packing = _packing(variable)
    least, most = _valid_range(variable, packing, options)
    # xarray does not know the attributes that HDF-EOS has for gaps and packing.
    stored, eos = variable.variable, variable.attrs
    along = [each for each in time.dimensions if each in stored.dims]
    chunks = stored.encoding.get("preferred_chunks", {})
    chunk_steps = chunks.get(along[0], 1) if len(along) == 1 else 1
    block_steps = max(min(chunk_steps, _BLOCK_VALUES // (stored.sizes[x] * stored.sizes[y])), 1)

    @lru_cache(maxsize=1)
    def block(start: int, top: int, bottom: int, left: int, right: int) -> xr.Variable[Any, Any]:
        """Loads the steps that are stored together, so that each chunk is decoded only once."""
        starts = np.unravel_index(start, [stored.sizes[each] for each in along]) if along else ()
        index: dict[Hashable, int | slice] = dict.fromkeys(stored.dims, 0)
        index |= {each: slice(at, at + block_steps) for each, at in zip(along, starts, strict=True)}
        return stored.isel(index | {y: slice(top, bottom), x: slice(left, right)}).load()

    def read(step: int, rows: slice, columns: slice) -> Doubles:
        steps = block(step - step % block_steps, rows.start, rows.stop, columns.start, columns.stop)
        window = steps.isel(dict.fromkeys(along, step % block_steps)).transpose(y, x)
        values = window.values.astype(np.float64)
        is_gap = (values < least) | (values > most) | (values == eos.get("MissingValue", np.nan))
        values[is_gap] = np.nan
        return np.asarray(values * eos.get("ScaleFactor", 1) + eos.get("Offset", 0))

    return Band(read, packing)


def _packing(variable: xr.DataArray) -> Packing:
    encoding = variable.encoding
    no_data = encoding.get("missing_value", encoding.get("_FillValue"))
    return Packing(
        np.dtype(encoding["dtype"]),
        float(encoding.get("scale_factor", 1)),
        float(encoding.get("add_offset", 0)),
        None if no_data is None else float(np.ravel(no_data)[0]),
    )


def _valid_range(variable: xr.DataArray, packing: Packing, options: Options) -> list[float]:
    """CF gives the range in stored values, before scale and offset. xarray does not apply it."""
    attrs = variable.attrs
    limits = attrs.get(
        "valid_range", [attrs.get("valid_min", -np.inf), attrs.get("valid_max", np.inf)]
    )
    # The range is widened by half a step, since xarray may unpack in float32.
    room = abs(packing.scale) / 2 if packing.dtype.kind in "iu" else 0
    # Limits in floats cannot be stored integers, so those are in the variable's unit.
    is_unpacked = (
        room
        and packing.is_scaled
        and not options.has_first_rules
        and all(isinstance(x, float | np.floating) for x in limits)
    )
    least, most = sorted(
        float(x) if is_unpacked else float(x) * packing.scale + packing.offset for x in limits
    )
    return [least - room, most + room]


def _description(variable: xr.DataArray) -> str:
    return " ".join(str(variable.attrs.get(key, "")) for key in ("standard_name", "long_name"))


def _text(holder: xr.Dataset | xr.DataArray, *keys: str) -> str | None:
    return next((str(holder.attrs[key]).strip() for key in keys if key in holder.attrs), None)
