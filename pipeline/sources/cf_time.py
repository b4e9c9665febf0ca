"""Which day each step of a netCDF variable belongs to."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from typing import Self

import numpy as np
import xarray as xr

from pipeline import days
from pipeline.errors import BadInputError
from pipeline.sources import labels

_TIME_NAMES = ("time", "t", "date", "day", "datetime", "valid_time")
# Products made of whole orbits reach a little into the days on either side.
_LONGEST_STEP = timedelta(hours=36)
_SHORTEST_MONTH = timedelta(days=28)
_ISO_DURATION_OVER_A_DAY = re.compile(r"P(\d+[YMW]|[2-9]D|[1-9]\d+D)")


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
