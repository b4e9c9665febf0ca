"""A case is a folder of input.nc, prior.tif and truth.nc."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from datetime import date
from pathlib import Path

import numpy as np

from models.interface import Measurements
from pipeline.home.inputs import Options
from pipeline.learn.series import DailySeries, Prior, of_file

CASES = ("tropomi", "gome2-sampled")


@contextmanager
def open_case(folder: Path) -> Iterator[tuple[DailySeries, DailySeries]]:
    """The input with its prior, and the truth, with any that is known behind measured cells."""
    with (
        of_file(folder / "input.nc", Options()) as daily,
        of_file(folder / "truth.nc", Options(nodata="none")) as truth,
        ExitStack() as stack,
    ):
        parts = [truth]
        if (path := folder / "truth-measured.nc").exists():
            parts.append(stack.enter_context(of_file(path, Options(nodata="none"))))

        def read(first: date, last: date) -> Measurements:
            return Measurements.of(np.fmax.reduce([x.read(first, last).no2 for x in parts]))

        days = sorted({day for part in parts for day in part.days})
        prior = Prior.read(folder / "prior.tif", daily.grid)
        yield replace(daily, prior=prior), replace(truth, read=read, days=days)
