"""`no2.zarr`: measurements and filled maps over time, in tiles."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, fields
from datetime import date
from itertools import product
from typing import Literal

import numpy as np
import zarr

from models import TILE_CELLS
from models.interface import Maps, Measurements
from pipeline.core import days
from pipeline.core.errors import UnreadableStoreError
from pipeline.home.folder import Home
from pipeline.stores import cf
from pipeline.stores.zarr_store import FORMAT, REBUILD, array, consolidate, create_axes, open_owned

MAP_STORE = "no2.zarr"

# These map each array's name to the field that it holds.
_MEASURED = {"measured": "no2", "measured_sigma": "sigma", "weight": "weight"}
_FILLED = {name: field.name for name, field in zip(cf.MAP_VARIABLES, fields(Maps), strict=True)}
_SINCE_FORMAT_2 = ("no2_best", "no2_best_sigma")
# A chunk costs about as much to handle whether it holds one day or eight.
_DAYS_PER_CHUNK = 8
_TIME_AXIS_CHUNK = 4096
# This share is less than one cell of the largest grid.
_NO_CELL = 1e-9


@dataclass(frozen=True)
class MapStore:
    """A day's index is its distance from a fixed origin, so days can be written in any order.

    The methods that read never create or change the store.
    """

    home: Home
    name: str = MAP_STORE

    def create(self) -> None:
        """Makes the store and its arrays unless they exist, and upgrades an older store."""
        with self._group("a") as group:
            if "Conventions" not in group.attrs:
                _create_arrays(group, self.home)
                consolidate(group, cf.CONVENTIONS | {"format": FORMAT})
            elif group.attrs["format"] == 1:
                _create_maps(group, self.home, _SINCE_FORMAT_2)
                consolidate(group, {"format": FORMAT})

    @property
    def generation(self) -> object:
        with self._group() as group:
            return group.attrs.get("generation")

    @property
    def period(self) -> list[date]:
        """Lists the days from the first that was written to the last."""
        with self._group() as group:
            if cf.FIRST_DAY not in group.attrs:
                return []
            last = days.ORIGIN + (array(group, "time").shape[0] - 1) * days.ONE_DAY
        return days.between(date.fromisoformat(str(group.attrs[cf.FIRST_DAY])), last)

    def set_generation(self, generation: str) -> None:
        self.describe({"generation": generation})

    def write_measured(self, measured: Mapping[date, Measurements]) -> None:
        with self._group("a") as group:
            _reach(group, max(measured))
            _write(group, _MEASURED, measured)
            first = min(str(min(measured)), str(group.attrs.get(cf.FIRST_DAY, date.max)))
            consolidate(group, {cf.FIRST_DAY: first})

    def describe(self, attributes: cf.Attributes) -> None:
        with self._group("a") as group:
            if any(group.attrs.get(key) != value for key, value in attributes.items()):
                consolidate(group, attributes)

    def write_filled(self, maps: Mapping[date, Maps]) -> None:
        with self._group("a") as group:
            _write(group, _FILLED, maps)

    def read_measured(self, first: date, last: date) -> Measurements:
        """Both days are included. Days that the store lacks come back empty."""
        cells = Measurements.empty(((last - first).days + 1, *self.home.grid.shape))
        self._read(_MEASURED, first, cells)
        return cells

    def read_whole(self, shares: Mapping[date, float], first: date, last: date) -> Measurements:
        """Checks each day against its measured share, since a lost chunk reads as a gap."""
        cells = self.read_measured(first, last)
        found = dict(
            zip(days.between(first, last), np.isfinite(cells.no2).mean((1, 2)), strict=True)
        )
        if lost := [
            day for day, share in found.items() if abs(shares.get(day, share) - share) > _NO_CELL
        ]:
            raise UnreadableStoreError(
                f"{self.name} has lost measurements of {days.describe(lost)}; {REBUILD}"
            )
        return cells

    def read_filled(self, first: date, last: date) -> Maps:
        maps = Maps.empty(((last - first).days + 1, *self.home.grid.shape))
        self._read(_FILLED, first, maps)
        return maps

    def _read(self, names: Mapping[str, str], first: date, target: Measurements | Maps) -> None:
        with self._group() as group:
            # A chunk that was never written costs as much to ask for as one that was.
            held = date.fromisoformat(str(group.attrs.get(cf.FIRST_DAY, days.ORIGIN)))
            start, stop = _index(max(first, held)), max(_index(first) + len(target.no2), 0)
            for name, field in names.items():
                if name in _SINCE_FORMAT_2 and group.attrs["format"] == 1:
                    continue
                stored = np.asarray(array(group, name)[start:stop])
                getattr(target, field)[start - _index(first) :][: len(stored)] = stored

    def _group(self, mode: Literal["a", "r"] = "r") -> AbstractContextManager[zarr.Group]:
        return open_owned(self.home, self.name, mode)


def _write(
    group: zarr.Group, names: Mapping[str, str], by_day: Mapping[date, Measurements | Maps]
) -> None:
    for run, (name, field) in product(days.runs(by_day), names.items()):
        stored, layer = array(group, name), [getattr(by_day[day], field) for day in run]
        stored[_index(run[0]) : _index(run[-1]) + 1] = np.array(layer, stored.dtype)


def _index(day: date) -> int:
    return (day - days.ORIGIN).days


def _reach(group: zarr.Group, day: date) -> None:
    """Lengthen the time axis. Each step is safe to repeat after a crash."""
    time = array(group, "time")
    length = max(_index(day) + 1, time.shape[0])
    for stored in (time, *(array(group, name) for name in (*_MEASURED, *_FILLED))):
        if stored.shape[0] < length:
            stored.resize((length, *stored.shape[1:]))
    time[:] = np.arange(length, dtype=np.int32)


def _create_arrays(group: zarr.Group, home: Home) -> None:
    create_axes(group, home.grid)
    group.create_array(
        "time",
        shape=(0,),
        chunks=(_TIME_AXIS_CHUNK,),
        dtype="int32",
        dimension_names=["time"],
        attributes=cf.TIME,
        overwrite=True,
    )
    _create_maps(group, home, (*_MEASURED, *_FILLED))


def _create_maps(group: zarr.Group, home: Home, names: Sequence[str]) -> None:
    for name in names:
        group.create_array(
            name,
            shape=(*array(group, "time").shape, *home.grid.shape),
            chunks=(_DAYS_PER_CHUNK, TILE_CELLS, TILE_CELLS),
            dtype="uint8" if name == "observed" else "float32",
            fill_value=0 if name in ("observed", "weight") else np.nan,
            dimension_names=["time", "lat", "lon"],
            attributes=cf.VARIABLES[name] | {"coordinates": "crs"},
            overwrite=True,
        )
