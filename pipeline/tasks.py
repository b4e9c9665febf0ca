"""What a worker does, on this machine or in a cluster. It needs no database and no login.

No two tasks that run at once write the same chunk of Zarr, and any task can safely be repeated.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from functools import lru_cache, partial
from itertools import batched, groupby
from pathlib import Path
from tempfile import NamedTemporaryFile

from models import registry
from models.interface import Floats, Measurements, Model, Typical
from models.windows import Window
from pipeline.fill.checksums import DayChecksum
from pipeline.fill.filler import SHARED_WINDOW_CELLS, Filler, fill_tile
from pipeline.home.inputs import Provenance
from pipeline.read.instruments import Instrument
from pipeline.regrid.merge import Inputs, regrid_days
from pipeline.stores.map_store import MapStore, chunk_of

# Regridded days wait for the rest of their chunk only while they hold fewer cells than this.
_MOST_WAITING_CELLS = 2**24


@dataclass(frozen=True)
class RegriddedDay:
    checksum: DayChecksum
    typical: Typical | None
    provenance: Provenance


def regrid(
    store: MapStore, inputs: Inputs, instrument: Instrument | None
) -> dict[date, RegriddedDay]:
    """Regrids days of one chunk into the store."""
    home, found = store.home, {}
    at_once = max(_MOST_WAITING_CELLS // home.grid.cells, 1)
    for some in batched(regrid_days(home, inputs, instrument), at_once, strict=False):
        store.write_measured({day: cells for day, cells, _ in some})
        for day, cells, provenance in some:
            found[day] = RegriddedDay(DayChecksum.of(cells), Typical.of(cells.no2), provenance)
    return found


@dataclass(frozen=True, repr=False)
class TileTask:
    """Carries the weights and the tile's part of the prior, since a worker may lack the home."""

    store: MapStore
    tile: Window
    weights: bytes
    reduced_prior: Floats | None
    # These are the days to fill, in order, and all the days that have a measurement.
    wanted: Mapping[date, Typical | None]
    measured: frozenset[date]


def fill(task: TileTask, threads: int | None) -> set[date]:
    """Fills the tile into the store, and gives the days on which it has a best estimate."""
    filler, having_best = Filler(_loaded(task.weights, threads), task.reduced_prior), set[date]()
    filled = fill_tile(filler, task.tile, [*task.wanted], partial(_read, task))
    for _, of_chunk in groupby(filled, lambda pair: chunk_of(pair[0])):
        task.store.write_filled(maps := dict(of_chunk), task.tile.core)
        having_best |= {day for day, each in maps.items() if each.has_best}
        del maps
    # A model holds on to the memory that its largest window needed.
    if task.tile.cells > SHARED_WINDOW_CELLS:
        _loaded.cache_clear()
    return having_best


def _read(
    task: TileTask, period: Sequence[date], tile: Window
) -> Iterator[tuple[Measurements, Typical | None]]:
    stream = task.store.stream(period, tile.with_margin, task.measured, task.wanted)
    return zip(stream, map(task.wanted.get, period), strict=True)


@lru_cache(maxsize=2)
def _loaded(weights: bytes, threads: int | None) -> Model:
    with NamedTemporaryFile() as file:
        Path(file.name).write_bytes(weights)
        return registry.load(Path(file.name), threads)
