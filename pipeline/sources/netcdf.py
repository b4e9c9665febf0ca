"""Gridded NO2 in CF netCDF."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import xarray as xr
from pyproj import CRS

from pipeline import days
from pipeline.errors import BadInputError
from pipeline.grid import Doubles
from pipeline.settings import Quantity
from pipeline.sources import labels, units
from pipeline.sources.axes import Axes
from pipeline.sources.gridded import Gridded, Layer
from pipeline.sources.options import Options

_AXIS_WORDS = {
    "x": {"lon", "longitude", "x", "degrees_east", "projection_x_coordinate", "grid_longitude"},
    "y": {"lat", "latitude", "y", "degrees_north", "projection_y_coordinate", "grid_latitude"},
}
_SIGMA_SUFFIXES = ("_sigma", "_error", "_err", "_precision", "_uncertainty")
_LONGEST_STEP = np.timedelta64(36, "h")


@contextmanager
def open_netcdf(path: Path, options: Options, quantity: Quantity | None) -> Iterator[Gridded]:
    with _open_maps(path) as maps:
        descriptions = {name: _description(group[name]) for name, group in maps.items()}
        name = labels.choose_variable(descriptions, options.variable, quantity)
        group = maps[name]
        no2 = group[name]
        factor = units.settle(_text(no2, "units", "unit", "Units"), options.units)
        time = _time_coordinate(group, no2)
        sigma, sigma_factor = _sigma(group, name, factor)

        def layer(variable: str | None) -> Layer | None:
            fits = variable in group and set(group[variable].dims) == set(no2.dims)
            return _layer(group[variable], time) if fits else None

        yield Gridded(
            axes=_axes(group, no2),
            times=_times(group, time, path.name),
            instrument=_text(group, "instrument", "sensor") or _text(no2, "instrument"),
            quantity=labels.stated_quantity(f"{name} {descriptions[name]}"),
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
    """The name of each variable that lies on two map axes, with the group that holds it."""
    with path.open("rb") as file:
        classic = file.read(4) in (b"CDF\x01", b"CDF\x02")
    with ExitStack() as stack:
        # The netCDF library reads the missing end of a truncated classic file as zeros.
        groups = (
            {"/": xr.open_dataset(path, engine="scipy", mmap=True, decode_timedelta=False)}
            if classic
            else xr.open_groups(path, engine="netcdf4", decode_timedelta=False)
        )
        maps = {}
        for opened in groups.values():
            group = _with_coordinates(stack.enter_context(opened), groups["/"])
            for name, variable in group.data_vars.items():
                if all(_axis(variable, axis) is not None for axis in "xy"):
                    maps[str(name)] = group
        if not maps:
            raise BadInputError("it has no variable on one-dimensional latitude and longitude axes")
        yield maps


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


def _time_coordinate(group: xr.Dataset, variable: xr.DataArray) -> xr.DataArray | None:
    x, y = _map_axes(variable)
    dated = [
        each
        for each in variable.coords.values()
        if each.ndim <= 1 and each.dtype.kind in "MO" and hasattr(each, "dt")
    ]
    time = max(dated, key=lambda each: (each.size, each.name == "time"), default=None)
    known = {*x.dims, *y.dims, *(() if time is None else time.dims)}
    for dimension, size in group[variable.name].sizes.items():
        if dimension not in known and size != 1:
            raise BadInputError(f"its dimension {dimension!r} is neither a CF time nor a map axis")
    return time


def _times(group: xr.Dataset, time: xr.DataArray | None, file_name: str) -> list[datetime]:
    if time is None:
        return [days.midnight(labels.day_from_name(file_name))]
    if time.isnull().any():
        raise BadInputError("some of its times are missing")
    bounds = _text(time, "bounds")
    if bounds in group and (np.ptp(group[bounds].values, axis=-1) > _LONGEST_STEP).any():
        raise BadInputError("its time bounds show means over several days, not daily maps")
    if time.dtype.kind == "M":
        # Times stored as fractions of a day can fall a hair before their midnight.
        time = time.dt.round("s")
    stamps = np.atleast_1d(time.dt.strftime("%Y-%m-%dT%H:%M:%S").values)
    return [datetime.fromisoformat(stamp).replace(tzinfo=UTC) for stamp in stamps]


def _sigma(group: xr.Dataset, name: str, factor: float) -> tuple[str | None, float]:
    for candidate in (name + suffix for suffix in _SIGMA_SUFFIXES):
        if candidate in group:
            unit = _text(group[candidate], "units")
            if own := (units.factor(unit) if unit else factor):
                return candidate, own
    return None, 1.0


def _layer(variable: xr.DataArray, time: xr.DataArray | None) -> Layer:
    (x,), (y,) = (axis.dims for axis in _map_axes(variable))
    time_dimensions = () if time is None else time.dims
    least, most = _valid_range(variable)
    stored = variable.variable

    def read(step: int, rows: slice, columns: slice) -> Doubles:
        index = {each: step if each in time_dimensions else 0 for each in stored.dims}
        window = stored.isel(index | {y: rows, x: columns}).load().transpose(y, x)
        values = window.values.astype(np.float64)
        return np.where((values < least) | (values > most), np.nan, values)

    return read


def _valid_range(variable: xr.DataArray) -> Doubles:
    """CF gives it in the stored values, before scale and offset; xarray does not apply it."""
    attrs, encoding = variable.attrs, variable.encoding
    limits = attrs.get(
        "valid_range", [attrs.get("valid_min", -np.inf), attrs.get("valid_max", np.inf)]
    )
    unpacked = np.asarray(limits, np.float64) * encoding.get("scale_factor", 1)
    return np.sort(unpacked + encoding.get("add_offset", 0)).astype(np.float64)


def _description(variable: xr.DataArray) -> str:
    return " ".join(str(variable.attrs.get(key, "")) for key in ("standard_name", "long_name"))


def _text(holder: xr.Dataset | xr.DataArray, *keys: str) -> str | None:
    return next((str(holder.attrs[key]).strip() for key in keys if key in holder.attrs), None)
