"""Fills a user's files into one, as the service would, with no home and no servers."""

import logging
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field
from datetime import date
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from models import registry
from models.interface import Maps, Measurements, OnStep, Typical
from models.windows import Window, tiles
from pipeline.analyse.netcdf_output import describe, write_netcdf
from pipeline.core import days
from pipeline.core.workers import cores
from pipeline.fill.filler import SHARED_WINDOW_CELLS, Filler, fill_tile
from pipeline.home.kept_models import model_name
from pipeline.home.priors import as_rgb
from pipeline.prior.picture import read_picture
from pipeline.read.instruments import PROCESSOR_STEP
from pipeline.regrid.user_files import UserFiles

# Each tile reads its history anew for so many days, which then wait on disk for the other tiles.
_BATCH_DAYS = 32


def fill_file(
    source: UserFiles,
    target_path: Path,
    model_path: Path,
    prior_path: Path | None,
    on_step: OnStep,
) -> None:
    """The output keeps the input's coordinates, in the input's order."""
    lanes = cores() if source.grid.cells <= SHARED_WINDOW_CELLS else 1
    model = registry.load(model_path, max(registry.cpu_threads() // lanes, 1))
    grid, x, y = source.grid, source.axes.x, source.axes.y
    rgb = as_rgb(read_picture(prior_path, grid)) if prior_path else None
    filler = Filler(model, None if rgb is None else model.reduce_prior(rgb))
    del rgb
    attributes = {
        "title": "Daily NO2 column, with its gaps filled",
        "model": model_name(model_path),
        "prior": prior_path.name if prior_path else "none",
        "instrument": source.instrument,
        "quantity": source.quantity,
    }
    lats, lons = (axis.stored[np.sort(axis.order)] for axis in (y, x))
    rows, columns = (np.argsort(axis.order) for axis in (y, x))

    def as_stored() -> Generator[Maps]:
        for done, maps in enumerate(_filled(filler, source, target_path.parent, lanes), 1):
            yield Maps(*(layer.take(rows, 0).take(columns, 1) for layer in vars(maps).values()))
            on_step("Days", done, len(source.times))

    with (
        closing(as_stored()) as maps,
        write_netcdf(target_path, [*source.times.values()], (lats, lons), maps) as output,
    ):
        describe(output, attributes | (described := source.describe()))
    if step := described.get(PROCESSOR_STEP):
        logging.getLogger(__name__).warning(step)


def _filled(filler: Filler, source: UserFiles, folder: Path, lanes: int) -> Iterator[Maps]:
    model, wanted = filler.model, [*source.times]
    parts = tiles(source.grid.shape, model.margin_cells)
    if len(parts) == 1:
        read = partial(_read_ahead, source)
        yield from (maps for _, maps in fill_tile(filler, parts[0], wanted, read, lanes))
        return
    with TemporaryDirectory(dir=folder, prefix=".no2fill-") as scratch:
        measured = _MeasuredOnDisk(source, Path(scratch))
        for batch in days.batches(wanted, _BATCH_DAYS):
            measured.move_on(batch, model.history_days)
            for number, tile in enumerate(parts):
                for day, maps in fill_tile(filler.within(tile), tile, batch, measured.read):
                    np.savez(f"{scratch}/{day}.{number}.npz", **vars(maps))
            for day in batch:
                whole = Maps.empty(source.grid.shape)
                for number, tile in enumerate(parts):
                    with np.load(path := Path(scratch, f"{day}.{number}.npz")) as layers:
                        whole[tile.core] = Maps(**layers)
                    path.unlink()
                yield whole


def _read_ahead(
    source: UserFiles, period: Sequence[date], _: Window | None = None
) -> Iterator[tuple[Measurements, Typical | None]]:
    """The next days are read while these are filled."""
    batches = days.batches(period, source.grid.days_per_batch)
    with ThreadPoolExecutor(1) as reader:
        for cells in reader.map(lambda x: source.read(x[0], x[-1]), batches, buffersize=1):
            yield from ((cells[number], Typical.of(no2)) for number, no2 in enumerate(cells.no2))


@dataclass
class _MeasuredOnDisk:
    """Holds the days that a batch needs, so that each tile can read its own window of them."""

    source: UserFiles
    folder: Path
    typical: dict[date, Typical | None] = field(default_factory=dict)

    def move_on(self, batch: Sequence[date], history_days: int) -> None:
        for day in [x for x in self.typical if (batch[0] - x).days > history_days]:
            del self.typical[day]
            (self.folder / f"{day}.npy").unlink()
        for run in days.runs(batch):
            for day, (cells, typical) in zip(run, _read_ahead(self.source, run), strict=True):
                self.typical[day] = typical
                np.save(self.folder / f"{day}.npy", [*vars(cells).values()])

    def read(
        self, period: Sequence[date], tile: Window
    ) -> Iterator[tuple[Measurements, Typical | None]]:
        empty = Measurements.empty(tile.shape)
        for day in period:
            if typical := self.typical.get(day):
                yield Measurements(*tile.cut(np.load(self.folder / f"{day}.npy", "r"))), typical
            else:
                yield empty, None
