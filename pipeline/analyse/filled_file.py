"""Fills a gridded file into another, as the service would, with no home and no servers."""

from pathlib import Path

import numpy as np

from models import registry
from models.interface import OnStep
from pipeline.analyse.export import create_netcdf, write_maps
from pipeline.core import days
from pipeline.fill.filler import Filler, SlidingReader
from pipeline.home.inputs import Options
from pipeline.home.kept_models import model_name
from pipeline.home.priors import as_rgb
from pipeline.prior.picture import read_picture
from pipeline.read import instruments
from pipeline.read.formats import errors_naming
from pipeline.read.opening import open_unchecked
from pipeline.regrid.cells import RegriddedFile


def fill_file(
    paths: tuple[Path, Path],
    model_path: Path,
    prior_path: Path | None,
    options: Options,
    on_step: OnStep,
) -> None:
    """The output keeps the input's coordinates, in the input's order."""
    source_path, target_path = paths
    model = registry.load(model_path)
    with errors_naming(source_path), open_unchecked(source_path, options) as source:
        grid, x, y = source.axes.as_grid(), source.axes.x, source.axes.y
        rgb = as_rgb(read_picture(prior_path, grid)) if prior_path else None
        filler = Filler(model, None if rgb is None else model.reduce_prior(rgb))
        file = RegriddedFile(source, grid)
        times = [source.times[steps[0]] for steps in file.steps_by_day.values()]
        names = source.instrument, options.instrument
        attributes = {
            "title": "Daily NO2 column, with its gaps filled",
            "model": model_name(model_path),
            "prior": prior_path.name if prior_path else "none",
            "instrument": instruments.settle_name(*names) if any(names) else None,
            "quantity": source.quantity,
        }
        lats, lons = (axis.stored[np.sort(axis.order)] for axis in (y, x))
        rows, columns = (np.argsort(axis.order) for axis in (y, x))

        with create_netcdf(target_path, times, lats, lons, attributes) as output:
            done, read = 0, SlidingReader(file.read_days)
            for run in days.runs(file.steps_by_day):
                for batch in days.batches(run, grid.days_per_batch):
                    _, maps = filler.fill(batch, read)
                    stored = maps[:, rows[:, None], columns]
                    write_maps(output, slice(done, done + len(batch)), stored)
                    done += len(batch)
                    on_step("Days", done, len(times))
