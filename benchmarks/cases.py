"""A case is a folder of input.nc, prior.tif and truth.nc."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from pipeline.home.inputs import Options
from pipeline.learn.series import DailySeries, Prior, of_file

CASES = ("tropomi", "gome2-sampled")


@contextmanager
def open_case(folder: Path) -> Iterator[tuple[DailySeries, DailySeries]]:
    """The input with its prior, and the truth."""
    with (
        of_file(folder / "input.nc", Options()) as daily,
        of_file(folder / "truth.nc", Options()) as truth,
    ):
        yield replace(daily, prior=Prior.read(folder / "prior.tif", daily.grid)), truth
