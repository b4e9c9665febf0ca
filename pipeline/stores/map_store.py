"""`no2.zarr`: measurements and filled maps over time, in tiles."""

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence, Set
from contextlib import AbstractContextManager
from dataclasses import dataclass, fields, replace
from datetime import date
from itertools import groupby, product
from typing import Any
from uuid import uuid4

import numpy as np
import zarr
from numpy.typing import NDArray
from zarr.codecs import ZstdCodec

from models import TILE_CELLS
from models.interface import Floats, Maps, Measurements
from models.windows import Box
from pipeline.core import days
from pipeline.core.errors import HomeError, UnreadableStoreError
from pipeline.home.folder import Home
from pipeline.stores import cf
from pipeline.stores.zarr_store import (
    FORMAT,
    REBUILD,
    Mode,
    array,
    consolidate,
    create_axes,
    open_owned,
)

MAP_STORE = "no2.zarr"

# These map each array's name to the field that it holds.
MEASURED = {"measured": "no2", "measured_sigma": "sigma", "weight": "weight"}
_FILLED = {name: field.name for name, field in zip(cf.MAP_VARIABLES, fields(Maps), strict=True)}
_SINCE_FORMAT_2 = ("no2_best", "no2_best_sigma")
# A chunk costs about as much to handle whether it holds one day or eight.
_DAYS_PER_CHUNK = 8
_TIME_AXIS_CHUNK = 4096
# This share is less than one cell of the largest grid.
_NO_CELL = 1e-9
_WHOLE = slice(None), slice(None)


@dataclass(frozen=True)
class MapStore:
    """A day's index is its distance from a fixed origin, so days can be written in any order.

    The methods that read never create or change the store.
    """

    home: Home
    name: str = MAP_STORE
    writer: str | None = None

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
        return self.attribute("generation")

    def attribute(self, name: str) -> object:
        with self._group() as group:
            return group.attrs.get(name)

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

    def for_writing(self, first: date, last: date) -> MapStore:
        """Makes room for these days, and gives a store that holds no secret and may write them.

        The store that was given before may then write no more, though its workers may live on.
        """
        with self._group("a") as group:
            _reach(group, last)
            held = min(str(first), str(group.attrs.get(cf.FIRST_DAY, date.max)))
            consolidate(group, {cf.FIRST_DAY: held, "writer": (writer := uuid4().hex)})
        return MapStore(self.home.without_secrets(), self.name, writer)

    def write_measured(self, measured: Mapping[date, Measurements]) -> None:
        self._write(MEASURED, measured, _WHOLE)

    def describe(self, attributes: cf.Attributes) -> None:
        with self._group("a") as group:
            if any(group.attrs.get(key) != value for key, value in attributes.items()):
                consolidate(group, attributes)

    def write_filled(self, maps: Mapping[date, Maps], box: Box = _WHOLE) -> None:
        self._write(_FILLED, maps, box)

    def read_measured(self, first: date, last: date, box: Box = _WHOLE) -> Measurements:
        """Both days are included. Days that the store lacks come back empty."""
        return Measurements(*self._read(MEASURED, first, last, box))

    def read_filled(self, first: date, last: date, box: Box = _WHOLE) -> Maps:
        no2, sigma, observed, *best = self._read(_FILLED, first, last, box)
        return Maps(no2, sigma, observed.view(bool), *best)

    def read(self, name: str, period: Sequence[date], box: Box = _WHOLE) -> Floats:
        return self._read([name], period[0], period[-1], box)[0]

    def stream(
        self, period: Sequence[date], box: Box, measured: Set[date], in_full: Container[date]
    ) -> Iterator[Measurements]:
        """Yields consecutive days. Only those `in_full` are sure to have their sigma and weight.

        A day that is not among the `measured` comes back empty.
        """
        empty = Measurements.empty(self._shape(box))
        for some in by_chunk(period):
            names = [*MEASURED] if any(day in in_full for day in some) else ["measured"]
            layers = [] if measured.isdisjoint(some) else self._read(names, some[0], some[-1], box)
            # A view would keep the whole chunk in memory while the next is read.
            for number, day in enumerate(some):
                own = {MEASURED[x]: y[number].copy() for x, y in zip(names, layers, strict=False)}
                yield replace(empty, **own) if day in measured else empty
            del layers

    def check_shares(self, expected: Mapping[date, float], found: Mapping[date, float]) -> None:
        """A lost chunk reads as a gap, so each day must have the measured share that it had."""
        if lost := [
            day for day, share in expected.items() if not abs(found[day] - share) < _NO_CELL
        ]:
            raise UnreadableStoreError(
                f"{self.name} has lost measurements of {days.describe(lost)}; {REBUILD}"
            )

    def _read(self, names: Iterable[str], first: date, last: date, box: Box) -> list[NDArray[Any]]:
        layers, count = [], (last - first).days + 1
        with self._group() as group:
            # A chunk that was never written costs as much to ask for as one that was.
            held = date.fromisoformat(str(group.attrs.get(cf.FIRST_DAY, days.ORIGIN)))
            start, stop = _index(max(first, held)), max(_index(last) + 1, 0)
            for name in names:
                if name in _SINCE_FORMAT_2 and group.attrs["format"] == 1:
                    layer = np.empty((0, *self._shape(box)), np.float32)
                else:
                    layer = np.asarray(array(group, name)[start:stop, *box])
                before = min(start - _index(first), count)
                if lacking := count - len(layer):
                    margins = (before, lacking - before), (0, 0), (0, 0)
                    layer = np.pad(layer, margins, constant_values=_fill_value(name))
                layers.append(np.ascontiguousarray(layer))
        return layers

    def _write(
        self, names: Mapping[str, str], by_day: Mapping[date, Measurements | Maps], box: Box
    ) -> None:
        for run, (name, field) in product(days.runs(by_day), names.items()):
            layer = np.array([getattr(by_day[day], field) for day in run])
            with self._group("r+") as group:
                if group.attrs.get("writer") != self.writer:
                    raise HomeError(f"another run has taken over {self.name}")
                array(group, name)[_index(run[0]) : _index(run[-1]) + 1, *box] = layer

    def _shape(self, box: Box) -> tuple[int, ...]:
        return tuple(len(range(x)[y]) for x, y in zip(self.home.grid.shape, box, strict=True))

    def _group(self, mode: Mode = "r") -> AbstractContextManager[zarr.Group]:
        return open_owned(self.home, self.name, mode)


def chunk_of(day: date) -> int:
    return _index(day) // _DAYS_PER_CHUNK


def by_chunk(chosen: Iterable[date]) -> list[list[date]]:
    """Sorts the days, and puts those that share a chunk together."""
    return [list(some) for _, some in groupby(sorted(chosen), chunk_of)]


def _fill_value(name: str) -> float:
    return 0 if name in ("observed", "weight") else np.nan


def _index(day: date) -> int:
    return (day - days.ORIGIN).days


def _reach(group: zarr.Group, day: date) -> None:
    """Lengthen the time axis. Each step is safe to repeat after a crash."""
    time = array(group, "time")
    length = max(_index(day) + 1, time.shape[0])
    for stored in (time, *(array(group, name) for name in (*MEASURED, *_FILLED))):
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
    _create_maps(group, home, (*MEASURED, *_FILLED))


def _create_maps(group: zarr.Group, home: Home, names: Sequence[str]) -> None:
    for name in names:
        group.create_array(
            name,
            shape=(*array(group, "time").shape, *home.grid.shape),
            chunks=(_DAYS_PER_CHUNK, TILE_CELLS, TILE_CELLS),
            dtype="uint8" if name == "observed" else "float32",
            fill_value=_fill_value(name),
            # The default level is slower, and no smaller on these maps.
            compressors=ZstdCodec(level=1),
            dimension_names=["time", "lat", "lon"],
            attributes=cf.VARIABLES[name] | {"coordinates": "crs"},
            overwrite=True,
        )
