"""Finds when each step of a netCDF variable was measured."""

from collections.abc import Hashable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Self

import numpy as np
import xarray as xr

from pipeline.core.errors import BadInputError
from pipeline.home.inputs import Options
from pipeline.read import dating

_TIME_NAMES = ("time", "t", "date", "day", "datetime", "valid_time")
_HARP_EPOCH = datetime(2000, 1, 1, tzinfo=UTC)
_CDO_UNITS = "day as %Y%m%d"
_SECONDS = {"s": 1, "min": 60, "h": 3600, "d": 86400}


@dataclass(frozen=True)
class TimeAxis:
    """A single map has no `dimensions`, and a forecast two. `times` runs over them in order."""

    dimensions: tuple[Hashable, ...]
    times: list[datetime]
    is_bare_date: bool = False
    has_overpass_times: bool = False

    @classmethod
    def of(cls, group: xr.Dataset, name: str, file_name: str, options: Options) -> Self:
        coordinates = {str(key): each for key, each in group[name].coords.items()}
        if not options.has_first_rules:
            coordinates = _with_other_times(coordinates)
        dated = {
            key: each
            for key, each in coordinates.items()
            if each.dtype.kind in "MO" and hasattr(each, "dt")
            if each.ndim <= 1 or (key == "valid_time" and not options.has_first_rules)
        }
        time = next((each for key, each in dated.items() if _is_time(key, each)), None)
        if time is not None and (bounds := _bounds(group, time, options)) is not None:
            return cls._within(time, bounds[..., 0], bounds[..., -1], time.dims)
        if span := _start_and_stop(dated):
            return cls._within(span[0] if time is None else time, *span, span[0].dims)
        if options.has_first_rules:
            return (
                cls((), [dating.day_from_name(file_name)])
                if time is None
                else cls(time.dims, _stamps(time))
            )
        if time is None:
            ends = (f"{x}_{end}" for x in _TIME_NAMES for end in ("start", "stop"))
            time = next((dated[each] for each in ends if each in dated), None)
        _refuse_long_lengths(coordinates.get("datetime_length"))
        attributes = _attributes(group, name)
        times = (
            [dating.time_of_single_map(attributes, file_name)] if time is None else _stamps(time)
        )
        # no2fill's own files flag each measured cell. A mean of those flags is not an integer.
        is_own = "observed" in group and group["observed"].dtype.kind in "iub"
        if time is not None and not is_own:
            dating.refuse_long_means(attributes, times, file_name)
        is_bare = not is_own and dating.is_bare_date(attributes, times, file_name)
        are_overpasses = dating.are_overpass_times(attributes, times)
        return cls(() if time is None else time.dims, times, is_bare, are_overpasses)

    @classmethod
    def _within(
        cls,
        time: xr.DataArray,
        starts: xr.DataArray,
        stops: xr.DataArray,
        dimensions: tuple[Hashable, ...],
    ) -> Self:
        steps = list(zip(_stamps(time), _stamps(starts), _stamps(stops), strict=True))
        times = [dating.time_within(*step, "its time bounds") for step in steps]
        are_short = all(abs(stop - start) <= dating.LONGEST_OVERPASS for _, start, stop in steps)
        are_overpasses = are_short and dating.are_overpass_times({}, times)
        return cls(dimensions, times, has_overpass_times=are_overpasses)


def _with_other_times(coordinates: dict[str, xr.DataArray]) -> dict[str, xr.DataArray]:
    """Decodes the times that xarray leaves, and puts a forecast's valid time before its start."""
    found = {
        x: _decoded(each) if x.lower() in _TIME_NAMES else each for x, each in coordinates.items()
    }
    by_role = {each.attrs.get("standard_name", key): each for key, each in found.items()}
    start, lead = by_role.get("forecast_reference_time"), by_role.get("forecast_period")
    if "valid_time" not in found and start is not None and lead is not None:
        found["valid_time"] = (start + _seconds(lead).astype("m8[s]")).drop_attrs()
    return dict(sorted(found.items(), key=lambda pair: pair[0] != "valid_time"))


def _decoded(coordinate: xr.DataArray) -> xr.DataArray:
    values = coordinate.values
    if str(coordinate.attrs.get("units")).startswith(_CDO_UNITS):
        parsed = [
            datetime.fromisoformat(str(int(x))) + timedelta(x % 1) for x in values.ravel().tolist()
        ]
        return coordinate.copy(data=np.array(parsed, "M8[s]").reshape(values.shape))
    if values.size and isinstance(values.flat[0], str):
        times = [dating.parse(str(each)) for each in values.flat]
        if not all(times):
            raise BadInputError(f"its times, such as {str(values.flat[0])!r}, are not in ISO 8601")
        stamps = [each.timestamp() for each in times if each]
        return coordinate.copy(data=np.array(stamps, "i8").astype("M8[s]").reshape(values.shape))
    return coordinate


def _seconds(duration: xr.DataArray) -> xr.DataArray:
    unit = str(duration.attrs.get("units", "")).lower()
    for start, seconds in _SECONDS.items():
        if unit.startswith(start):
            return duration.astype(float) * seconds
    raise BadInputError(f"its {duration.name} is in {unit!r}, which is no unit of time")


def _refuse_long_lengths(length: xr.DataArray | None) -> None:
    """HARP can give a step's length in place of its end."""
    if length is not None:
        end = _HARP_EPOCH + timedelta(seconds=float(_seconds(length).max().fillna(0)))
        dating.time_within(_HARP_EPOCH, _HARP_EPOCH, end, "its datetime_length")


def _bounds(group: xr.Dataset, time: xr.DataArray, options: Options) -> xr.DataArray | None:
    """xarray decodes only the bounds that an attribute names, and some tools drop that."""
    if (named := time.attrs.get("bounds")) in group:
        return group[named]
    if options.has_first_rules:
        return None
    if "climatology" in time.attrs:
        raise dating.not_daily("its climatology bounds")
    for name in (x for x in (f"{time.name}_bnds", f"{time.name}_bounds") if x in group):
        stored = group[name].variable.copy()
        if stored.dtype.kind in "iuf":
            stored.attrs = {x: y for x, y in time.encoding.items() if x in ("units", "calendar")}
        bounds = xr.decode_cf(xr.Dataset({name: stored}))[name]
        if bounds.dtype.kind in "MO" and bounds.size == 2 * time.size:
            return bounds
    return None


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


def _attributes(group: xr.Dataset, name: str) -> dating.Attributes:
    merged = {str(key).lower(): x for key, x in (group[name].attrs | group.attrs).items()}
    # HARP also gives a product's period in two attributes, as days since 2000.
    for key, usual in (("datetime_start", "start_time"), ("datetime_stop", "end_time")):
        if isinstance(merged.get(key), float):
            merged[usual] = _HARP_EPOCH + timedelta(merged[key])
    return {key: str(value) for key, value in merged.items()} | {"name": name}


def _stamps(time: xr.DataArray) -> list[datetime]:
    if time.isnull().any():
        raise BadInputError("some of its times are missing")
    if time.dtype.kind == "M":
        # Times stored as fractions of a day can fall a hair before their midnight.
        time = time.dt.round("s")
    stamps = np.ravel(time.dt.strftime("%Y-%m-%dT%H:%M:%S").values)
    return [datetime.fromisoformat(stamp).replace(tzinfo=UTC) for stamp in stamps]
