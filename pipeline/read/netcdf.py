"""Gridded NO2 in a netCDF file or a Zarr store: its variables, axes and days."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

import numpy as np
import xarray as xr
from pyproj import CRS

from pipeline.core import units
from pipeline.core.errors import BadInputError
from pipeline.core.grid import Doubles
from pipeline.core.settings import Quantity
from pipeline.home.inputs import Options
from pipeline.read import dating, labels
from pipeline.read.axes import SAME_EDGE_CELLS, Axes, check_length
from pipeline.read.gaps import Packing
from pipeline.read.gridded import Band, Gridded
from pipeline.read.netcdf_groups import open_groups, with_coordinates

_AXIS_WORDS = {
    "x": {"lon", "longitude", "x", "degrees_east", "projection_x_coordinate", "grid_longitude"},
    "y": {"lat", "latitude", "y", "degrees_north", "projection_y_coordinate", "grid_latitude"},
}
_BLOCK_VALUES = 2**24
_GOOD = ("normal", "good", "best")

_TIME_NAMES = ("time", "t", "date", "day", "datetime", "valid_time")
_HARP_EPOCH = datetime(2000, 1, 1, tzinfo=UTC)


@contextmanager
def open_netcdf(path: Path, options: Options, quantity: Quantity | None) -> Iterator[Gridded]:
    with _open_maps(path) as maps:
        descriptions = {name: _description(group[name]) for name, group in maps.items()}
        name = labels.choose_variable(descriptions, options.variable, quantity)
        group = maps[name]
        no2 = group[name]
        factor = options.factor(_text(no2, "units", "unit", "Units"))
        time = TimeAxis.of(group, name, path.name, options)
        sigma, sigma_factor = _sigma(group, name, factor)

        def layer(variable: str | None) -> Band | None:
            fits = variable in group and set(group[variable].dims) == set(no2.dims)
            return _layer(group[variable], time) if fits else None

        yield Gridded(
            axes=_axes(group, no2, uses_bounds=not options.has_first_rules),
            times=time.times,
            instrument=_text(group, "instrument", "sensor", "InstrumentName")
            or _text(no2, "instrument"),
            quantity=labels.stated_quantity(
                f"{name} {descriptions[name]}", _text(group, "quantity"), path.name
            ),
            no2=_layer(no2, time),
            factor=factor,
            sigma=layer(sigma),
            sigma_factor=sigma_factor,
            weight=layer("weight"),
            observed=layer("observed"),
            quality=None if options.has_first_rules else _quality(group, layer),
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
    if crs is None and x.name in ("x", "X") and (named := _text(variable, "crs")):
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
    group: xr.Dataset, layer: Callable[[str], Band | None]
) -> tuple[Band, list[float]] | None:
    """Finds a CF quality flag, such as TEMPO's, and its values that mark good cells."""
    for name, variable in group.data_vars.items():
        meanings = str(variable.attrs.get("flag_meanings", "")).casefold().split()
        values = np.ravel(variable.attrs.get("flag_values", [])).tolist()
        good = [x for x, word in zip(values, meanings, strict=False) if word.startswith(_GOOD)]
        if "quality" in str(name).casefold() and good and (band := layer(str(name))):
            return band, good
    return None


def _sigma(group: xr.Dataset, name: str, factor: float) -> tuple[str | None, float]:
    for candidate in labels.sigma_names(name):
        if candidate in group:
            unit = _text(group[candidate], "units")
            if own := (units.factor(unit) if unit else factor):
                return candidate, own
    return None, 1.0


def _layer(variable: xr.DataArray, time: TimeAxis) -> Band:
    (x,), (y,) = (axis.dims for axis in _map_axes(variable))
    for dimension, size in variable.sizes.items():
        if size != 1 and dimension not in (x, y, *time.dimensions):
            raise BadInputError(f"its dimension {dimension!r} is neither a CF time nor a map axis")
    packing = _packing(variable)
    least, most = _valid_range(variable, packing)
    # xarray does not know the attributes that HDF-EOS has for gaps and packing.
    stored, eos = variable.variable, variable.attrs
    along = [each for each in stored.dims if each in time.dimensions]
    chunk_steps = max(
        (stored.encoding.get("preferred_chunks", {}).get(x, 1) for x in along), default=1
    )
    block_steps = max(min(chunk_steps, _BLOCK_VALUES // (stored.sizes[x] * stored.sizes[y])), 1)

    @lru_cache(maxsize=1)
    def block(start: int, top: int, bottom: int, left: int, right: int) -> xr.Variable[Any, Any]:
        """Loads the steps that are stored together, so that each chunk is decoded only once."""
        index = {
            each: slice(start, start + block_steps) if each in along else 0 for each in stored.dims
        }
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


def _valid_range(variable: xr.DataArray, packing: Packing) -> list[float]:
    """CF gives the range in stored values, before scale and offset. xarray does not apply it."""
    attrs = variable.attrs
    limits = attrs.get(
        "valid_range", [attrs.get("valid_min", -np.inf), attrs.get("valid_max", np.inf)]
    )
    # The range is widened by half a step, since xarray may unpack in float32.
    room = abs(packing.scale) / 2 if packing.dtype.kind in "iu" else 0
    least, most = sorted(float(limit) * packing.scale + packing.offset for limit in limits)
    return [least - room, most + room]


def _description(variable: xr.DataArray) -> str:
    return " ".join(str(variable.attrs.get(key, "")) for key in ("standard_name", "long_name"))


def _text(holder: xr.Dataset | xr.DataArray, *keys: str) -> str | None:
    return next((str(holder.attrs[key]).strip() for key in keys if key in holder.attrs), None)


@dataclass(frozen=True)
class TimeAxis:
    """`dimensions` is empty where the variable is a single map."""

    dimensions: tuple[object, ...]
    times: list[datetime]

    @classmethod
    def of(cls, group: xr.Dataset, name: str, file_name: str, options: Options) -> Self:
        dated = {
            str(key): each
            for key, each in group[name].coords.items()
            if each.ndim <= 1 and each.dtype.kind in "MO" and hasattr(each, "dt")
        }
        time = next((each for key, each in dated.items() if _is_time(key, each)), None)
        if time is not None and time.attrs.get("bounds") in group:
            bounds = group[time.attrs["bounds"]]
            return cls(time.dims, _within(_stamps(time), bounds[..., 0], bounds[..., -1]))
        if span := _start_and_stop(dated):
            return cls(span[0].dims, _within(_stamps(span[0] if time is None else time), *span))
        if options.has_first_rules and time is None:
            return cls((), [dating.day_from_name(file_name)])
        if time is None:
            time = next((dated[f"{x}_start"] for x in _TIME_NAMES if f"{x}_start" in dated), None)
        attributes = _attributes(group, name)
        if time is None:
            return cls((), [dating.time_of_single_map(attributes, file_name)])
        # no2fill's own files flag each measured cell. A mean of those flags is not an integer.
        is_own = "observed" in group and group["observed"].dtype.kind in "iub"
        if not (is_own or options.has_first_rules):
            dating.refuse_long_means(attributes, _stamps(time), file_name)
        return cls(time.dims, _stamps(time))


def _is_time(name: str, coordinate: xr.DataArray) -> bool:
    """Files hold other dates too, such as when they were made."""
    marked = coordinate.attrs.get("standard_name") == "time" or coordinate.attrs.get("axis") == "T"
    return marked or name.lower() in _TIME_NAMES or coordinate.dims == (name,)


def _start_and_stop(dated: dict[str, xr.DataArray]) -> tuple[xr.DataArray, xr.DataArray] | None:
    for name in _TIME_NAMES:
        for end in ("stop", "end"):
            if f"{name}_start" in dated and f"{name}_{end}" in dated:
                return dated[f"{name}_start"], dated[f"{name}_{end}"]
    return None


def _within(stamps: list[datetime], starts: xr.DataArray, stops: xr.DataArray) -> list[datetime]:
    steps = zip(stamps, _stamps(starts), _stamps(stops), strict=True)
    return [dating.time_within(*step, "its time bounds") for step in steps]


def _attributes(group: xr.Dataset, name: str) -> dating.Attributes:
    merged = {str(key).lower(): x for key, x in (group[name].attrs | group.attrs).items()}
    # HARP also gives a product's period in two attributes, as days since 2000.
    for key, usual in (("datetime_start", "start_time"), ("datetime_stop", "end_time")):
        if isinstance(merged.get(key), float):
            merged[usual] = _HARP_EPOCH + timedelta(merged[key])
    return {key: str(value) for key, value in merged.items()}


def _stamps(time: xr.DataArray) -> list[datetime]:
    if time.isnull().any():
        raise BadInputError("some of its times are missing")
    if time.dtype.kind == "M":
        # Times stored as fractions of a day can fall a hair before their midnight.
        time = time.dt.round("s")
    stamps = np.atleast_1d(time.dt.strftime("%Y-%m-%dT%H:%M:%S").values)
    return [datetime.fromisoformat(stamp).replace(tzinfo=UTC) for stamp in stamps]
