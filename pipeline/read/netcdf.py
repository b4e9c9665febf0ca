"""Gridded NO2 in a netCDF file or a Zarr store: its variables, axes and days."""

import re
import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

import numpy as np
import xarray as xr
from pyproj import CRS

from pipeline.core import days, units
from pipeline.core.errors import BadInputError
from pipeline.core.grid import Doubles
from pipeline.core.settings import Quantity
from pipeline.home.inputs import Options
from pipeline.read import labels
from pipeline.read.axes import Axes, check_length
from pipeline.read.gaps import Packing
from pipeline.read.gridded import Band, Gridded

_AXIS_WORDS = {
    "x": {"lon", "longitude", "x", "degrees_east", "projection_x_coordinate", "grid_longitude"},
    "y": {"lat", "latitude", "y", "degrees_north", "projection_y_coordinate", "grid_latitude"},
}
_BLOCK_VALUES = 2**24

_TIME_NAMES = ("time", "t", "date", "day", "datetime", "valid_time")
# Products made of whole orbits reach a little into the days on either side.
_LONGEST_STEP = timedelta(hours=36)
_SHORTEST_MONTH = timedelta(days=28)
_ISO_DURATION_OVER_A_DAY = re.compile(r"P(\d+[YMW]|[2-9]D|[1-9]\d+D)")


# scipy gives this warning for a truncated file, which is refused anyway.
warnings.filterwarnings("ignore", "Cannot close a netcdf_file opened with mmap")


@contextmanager
def open_netcdf(path: Path, options: Options, quantity: Quantity | None) -> Iterator[Gridded]:
    with _open_maps(path) as maps:
        descriptions = {name: _description(group[name]) for name, group in maps.items()}
        name = labels.choose_variable(descriptions, options.variable, quantity)
        group = maps[name]
        no2 = group[name]
        factor = units.settle(_text(no2, "units", "unit", "Units"), options.units)
        time = TimeAxis.of(group, name, path.name)
        sigma, sigma_factor = _sigma(group, name, factor)

        def layer(variable: str | None) -> Band | None:
            fits = variable in group and set(group[variable].dims) == set(no2.dims)
            return _layer(group[variable], time) if fits else None

        yield Gridded(
            axes=_axes(group, no2),
            times=time.times,
            instrument=_text(group, "instrument", "sensor") or _text(no2, "instrument"),
            quantity=labels.stated_quantity(
                f"{name} {descriptions[name]}", _text(group, "quantity"), path.name
            ),
            no2=_layer(no2, time),
            factor=factor,
            sigma=layer(sigma),
            sigma_factor=sigma_factor,
            weight=layer("weight"),
            observed=layer("observed"),
        )


def netcdf_axes(path: Path) -> Axes:
    with _open_maps(path) as maps:
        name = "no2" if "no2" in maps else next(iter(maps))
        return _axes(maps[name], maps[name][name])


@contextmanager
def _open_maps(path: Path) -> Iterator[Mapping[str, xr.Dataset]]:
    """Yields the name of each variable that lies on two map axes, with the group that holds it."""
    with ExitStack() as stack:
        groups, maps = _open_groups(path), {}
        for opened in groups.values():
            check_length(max(stack.enter_context(opened).sizes.values(), default=0))
        for opened in groups.values():
            group = _with_coordinates(opened, groups["/"])
            for name, variable in group.data_vars.items():
                if all(_axis(variable, axis) is not None for axis in "xy"):
                    maps[str(name)] = group
        if not maps:
            raise BadInputError("it has no variable on one-dimensional latitude and longitude axes")
        yield maps


def _open_groups(path: Path) -> dict[str, xr.Dataset]:
    if path.is_dir():
        from zarr.storage import LocalStore  # noqa: PLC0415

        # xarray would pass the path on as a URL, which ends at a # or a ?.
        store: Any = LocalStore(path, read_only=True)
        groups = xr.open_groups(store, engine="zarr", consolidated=False, decode_timedelta=False)
        root = groups["/"]
        # A home's time axis starts decades before its first measurement.
        first = root.attrs.get("time_coverage_start") if "home" in root.attrs else None
        return {"/": root.sel(time=slice(first, None))} if first else groups
    with path.open("rb") as file:
        # The netCDF library reads the missing end of a truncated classic file as zeros.
        if file.read(4) in (b"CDF\x01", b"CDF\x02"):
            return {"/": xr.open_dataset(path, engine="scipy", mmap=True, decode_timedelta=False)}
    # An index would load its axis, however long that claims to be.
    return xr.open_groups(
        path, engine="netcdf4", decode_timedelta=False, create_default_indexes=False
    )


def _with_coordinates(group: xr.Dataset, root: xr.Dataset) -> xr.Dataset:
    inherited = {
        name: variable
        for source in (root, group)
        for name, variable in source.variables.items()
        if variable.ndim <= 1 and all(group.sizes.get(d) == n for d, n in variable.sizes.items())
    }
    return group.assign_coords(inherited).assign_attrs(root.attrs | group.attrs)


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


def _axes(group: xr.Dataset, variable: xr.DataArray) -> Axes:
    x, y = _map_axes(variable)
    mapping = _text(variable, "grid_mapping")
    crs = CRS.from_cf(dict(group[mapping].attrs)) if mapping in group else None
    if crs is None and x.name == "x" and "degree" not in (_text(x, "units") or ""):
        raise BadInputError("its x and y are not in degrees, and it names no projection")
    metres = 1000 if _text(x, "units") == "km" else 1
    return Axes.of(x.values.astype(np.float64) * metres, y.values.astype(np.float64) * metres, crs)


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
    stored = variable.variable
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
        return np.where((values < least) | (values > most), np.nan, values)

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
    def of(cls, group: xr.Dataset, name: str, file_name: str) -> Self:
        dated = {
            str(key): each
            for key, each in group[name].coords.items()
            if each.ndim <= 1 and each.dtype.kind in "MO" and hasattr(each, "dt")
        }
        time = next((each for key, each in dated.items() if _is_time(key, each)), None)
        if time is not None and time.attrs.get("bounds") in group:
            bounds = group[time.attrs["bounds"]]
            axis = cls(time.dims, _within(_stamps(time), bounds[..., 0], bounds[..., -1]))
        elif span := _start_and_stop(dated):
            axis = cls(span[0].dims, _within(_stamps(span[0] if time is None else time), *span))
        elif time is not None:
            axis = cls(time.dims, _stamps(time))
            _refuse_long_means(group, name, axis.times, file_name)
        else:
            axis = cls((), [days.midnight(labels.day_from_name(file_name))])
            _refuse_long_means(group, name, axis.times, file_name)
        return axis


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
    """A step belongs to the day of its middle, whichever end its stamp marks."""
    times = []
    for stamp, start, stop in zip(stamps, _stamps(starts), _stamps(stops), strict=True):
        if abs(stop - start) > _LONGEST_STEP:
            raise labels.not_daily("its time bounds")
        middle = start + (stop - start) / 2
        times.append(stamp if stamp.date() == middle.date() else middle)
    return times


def _refuse_long_means(group: xr.Dataset, name: str, times: list[datetime], file_name: str) -> None:
    """Without bounds, a monthly mean looks like a map of the month's first day."""
    gaps = [later - earlier for earlier, later in pairwise(sorted(times))]
    resolution = str(group.attrs.get("time_coverage_resolution", ""))
    # no2fill's own files flag each measured cell. A mean of those flags is no longer an integer.
    is_own = "observed" in group and group["observed"].dtype.kind in "iub"
    if is_own or (gaps and min(gaps) <= _LONGEST_STEP):
        return
    if _ISO_DURATION_OVER_A_DAY.match(resolution):
        raise labels.not_daily("its time_coverage_resolution")
    if resolution:
        return
    labels.refuse_long_mean(file_name, group.attrs.get("title"), group[name].attrs.get("long_name"))
    if gaps[1:] and min(gaps) >= _SHORTEST_MONTH:
        raise labels.not_daily("its time steps, a month or more apart,")
    ends = (str(group.attrs.get(f"time_coverage_{end}", "")) for end in ("start", "end"))
    covered = labels.days_in_name(" ".join(ends))
    if not gaps and covered and covered[-1] - covered[0] > 2 * days.ONE_DAY:
        raise labels.not_daily("its time_coverage_start and time_coverage_end")


def _stamps(time: xr.DataArray) -> list[datetime]:
    if time.isnull().any():
        raise BadInputError("some of its times are missing")
    if time.dtype.kind == "M":
        # Times stored as fractions of a day can fall a hair before their midnight.
        time = time.dt.round("s")
    stamps = np.atleast_1d(time.dt.strftime("%Y-%m-%dT%H:%M:%S").values)
    return [datetime.fromisoformat(stamp).replace(tzinfo=UTC) for stamp in stamps]
