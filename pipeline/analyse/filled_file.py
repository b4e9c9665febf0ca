"""Fills a user's files into one, as the service would, with no home and no servers."""

import logging
from pathlib import Path

import numpy as np

from models import registry
from models.interface import Maps, OnStep
from pipeline.analyse.netcdf_output import create_netcdf, write_maps
from pipeline.core import days
from pipeline.fill.filler import Filler, SlidingReader
from pipeline.home.kept_models import model_name
from pipeline.home.priors import as_rgb
from pipeline.prior.picture import read_picture
from pipeline.read.instruments import PROCESSOR_STEP
from pipeline.regrid.user_files import UserFiles


def fill_file(
    source: UserFiles,
    target_path: Path,
    model_path: Path,
    prior_path: Path | None,
    on_step: OnStep,
) -> None:
    """The output keeps the input's coordinates, in the input's order."""
    model = registry.load(model_path)
    grid, x, y = source.grid, source.axes.x, source.axes.y
    rgb = as_rgb(read_picture(prior_path, grid)) if prior_path else None
    filler = Filler(model, None if rgb is None else model.reduce_prior(rgb))
    times = list(source.times.values())
    attributes = {
        "title": "Daily NO2 column, with its gaps filled",
        "model": model_name(model_path),
        "prior": prior_path.name if prior_path else "none",
        "instrument": source.instrument,
        "quantity": source.quantity,
    }
    lats, lons = (axis.stored[np.sort(axis.order)] for axis in (y, x))
    rows, columns = (np.argsort(axis.order) for axis in (y, x))

    with create_netcdf(target_path, times, lats, lons, attributes) as output:
        done, read = 0, SlidingReader(source.read)
        for run in days.runs(source.times):
            for batch in days.batches(run, grid.days_per_batch):
                _, maps = filler.fill(batch, read)
                stored = Maps(*(x.take(rows, 1).take(columns, 2) for x in vars(maps).values()))
                write_maps(output, slice(done, done + len(batch)), stored)
                done += len(batch)
                on_step("Days", done, len(times))
        output.setncatts(described := source.describe())
    if step := described.get(PROCESSOR_STEP):
        logging.getLogger(__name__).warning(step)
