"""The measured days that a model is trained or scored on, from a file, a store or the home."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path

import numpy as np

from models.interface import Floats, Measurements
from pipeline.core import days
from pipeline.core.errors import HomeError
from pipeline.core.files import checksum
from pipeline.core.grid import KM_PER_DEGREE, Grid
from pipeline.home import priors
from pipeline.home.folder import Home
from pipeline.home.inputs import KeptInputs, Options
from pipeline.home.priors import as_rgb
from pipeline.read import instruments
from pipeline.stores.map_store import MapStore


@dataclass(frozen=True)
class Prior:
    name: str
    rgb: Floats

    @classmethod
    def read(cls, path: Path, grid: Grid) -> Prior:
        from pipeline.prior.picture import read_picture

        name = f"{path.name}, sha256 {checksum(path)}"
        return cls(name, as_rgb(read_picture(path, grid)))


@dataclass(frozen=True)
class DailySeries:
    name: str
    grid: Grid
    instrument: str | None
    days: list[date]
    read: Callable[[date, date], Measurements]
    prior: Prior | None = None
    quantity: str | None = None
    # Two cells this many rows and columns apart can still share a cell of a gridded input.
    source_cells: tuple[int, int] = (0, 0)
    has_granules: bool = False

    @property
    def is_coarse(self) -> bool:
        instrument = instruments.named(self.instrument)
        return instrument is not None and instrument.is_coarse

    @property
    def footprint_cells(self) -> tuple[int, int]:
        """Two cells this many rows and columns apart can still share a measurement."""
        instrument = instruments.named(self.instrument)
        latitude = min(max(abs(self.grid.north), abs(self.grid.south)), 70)
        steps = (self.grid.lat_step, self.grid.lon_step * math.cos(math.radians(latitude)))
        # A fine instrument's gridded files are taken to have cells as large as its footprints.
        is_wider = self.is_coarse or self.has_granules
        reaches_km = instrument.footprint_km if instrument and is_wider else (0, 0)
        # A gridded input spreads each footprint further, over the whole of its own cells.
        rows, columns = (
            math.ceil(km / (step * KM_PER_DEGREE)) + cells
            for km, step, cells in zip(reaches_km, steps, self.source_cells, strict=True)
        )
        return rows, columns

    def measurements(self) -> Iterator[tuple[date, Measurements]]:
        """Yields each day that has a measurement, reading a batch at a time."""
        for run in days.runs(self.days):
            for batch in days.batches(run, self.grid.days_per_batch):
                cells = self.read(batch[0], batch[-1])
                yield from (
                    (x, cells[n]) for n, x in enumerate(batch) if np.isfinite(cells.no2[n]).any()
                )

    def measured(self) -> Iterator[tuple[date, Floats]]:
        return ((day, cells.no2) for day, cells in self.measurements())


@contextmanager
def of_file(path: Path, options: Options) -> Iterator[DailySeries]:
    from pipeline.regrid.user_files import open_user_files

    with open_user_files(path, options) as files:
        yield DailySeries(
            path.resolve().name,
            files.grid,
            files.instrument,
            list(files.times),
            files.read,
            quantity=files.quantity,
            has_granules=files.is_granules,
        )


def of_home(path: Path) -> DailySeries:
    """The series holds the home's measurements, never its fills, and its current prior."""
    home = Home.open(path) if Home.if_present(path) else None
    if home is None or home.record.contents is None:
        raise HomeError(
            f"the home {path} holds no measurements yet; name a netCDF file or a Zarr store"
        )
    name = home.record.prior
    picture = Prior(name, as_rgb(priors.load(home, name))) if name else None
    return replace(of_store(home), prior=picture)


def of_store(home: Home) -> DailySeries:
    """The series holds the home's measurements, and no prior."""
    maps, contents = MapStore(home), home.record.contents
    return DailySeries(
        "the home",
        home.grid,
        contents.instrument if contents else None,
        maps.period,
        maps.read_measured,
        None,
        home.settings.quantity if contents is None else contents.screening.quantity,
        home.record.source_cells,
        KeptInputs(home).has_granule(),
    )
