"""A run of measured days, read a tile at a time from a file that memory need not hold."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from models import PRIOR_ZOOM, TILE_CELLS
from models.errors import ModelError
from models.interface import Floats
from models.scoring import first_later_day, held_out_ground
from models.windows import Box

LEAST_CELLS = 16


@dataclass(frozen=True)
class Series:
    """Holds days in time order, in 1e15 molecules/cm2, and their prior.

    `footprint_cells` is how many rows and columns apart two cells can share a measurement.
    """

    no2: Floats
    prior: Floats | None
    cell_degrees: float
    footprint_cells: tuple[int, int] = (0, 0)
    withheld: Box = (slice(0), slice(0))
    # These are the maps' dates as ordinals. They are needed only if some days are skipped.
    ordinals: tuple[int, ...] = ()
    # These are the measurements' sigma and weight, as (days, 2, rows, columns), if they have any.
    quality: Floats | None = None
    # This is the part that is not padding.
    real: Box = (slice(None), slice(None))

    def __post_init__(self) -> None:
        if min(self.shape) < LEAST_CELLS:
            raise ModelError(
                f"training needs a grid of {LEAST_CELLS} x {LEAST_CELLS} cells or more; "
                f"this one has {self.shape[0]} x {self.shape[1]}"
            )

    @property
    def shape(self) -> tuple[int, int]:
        return self.no2.shape[1], self.no2.shape[2]

    @cached_property
    def day_numbers(self) -> NDArray[np.int64]:
        return np.array(self.ordinals[: len(self.no2)] or range(len(self.no2)))

    def tiles(self, days: Sequence[int] | NDArray[np.int64], box: Box) -> Tensor:
        """Returns (days, 1, rows, columns), with NaN in gaps and on withheld ground."""
        rows, columns = (
            (cells >= block.indices(size)[0]) & (cells < block.indices(size)[1])
            for part, block, size in zip(box, self.withheld, self.shape, strict=True)
            for cells in [np.arange(size)[part]]
        )
        tiles = np.where(np.outer(rows, columns), np.nan, self.no2[days, *box])
        return torch.from_numpy(tiles)[:, None]

    def picture(self, box: Box) -> Tensor | None:
        if self.prior is None:
            return None
        rows, columns = (slice(cells.start * PRIOR_ZOOM, cells.stop * PRIOR_ZOOM) for cells in box)
        return torch.from_numpy(self.prior[None, :, rows, columns])

    def checksum(self) -> str:
        digest = hashlib.sha256(
            repr((self.cell_degrees, self.footprint_cells, self.withheld)).encode()
        )
        quality = None if self.quality is None else self.quality[: len(self.no2)]
        for maps in chain(*(x for x in (self.no2, self.prior, quality) if x is not None)):
            digest.update(maps.tobytes())
        return digest.hexdigest()


def training_part(series: Series) -> Series:
    earlier = series.no2[: first_later_day(len(series.no2))]
    return replace(series, no2=earlier, withheld=held_out_ground(series.shape))


def padded(series: Series, folder: Path) -> Series:
    """Widens a series that is narrower than a tile, with cells that are never measured."""
    if min(series.shape) >= TILE_CELLS:
        return series
    widths = [(0, max(TILE_CELLS - size, 0)) for size in series.shape]
    no2 = spool((np.pad(day, widths, constant_values=np.nan) for day in series.no2), folder)
    prior, (rows, columns) = series.prior, series.shape
    if prior is not None:
        prior = np.pad(prior, PRIOR_ZOOM * np.array([(0, 0), *widths]), "symmetric")
    if (quality := series.quality) is not None:
        quality = spool((np.pad(day, [(0, 0), *widths]) for day in quality), folder)
        series = replace(series, quality=quality.reshape(-1, 2, *no2.shape[1:]))
    return replace(series, no2=no2, prior=prior, real=(slice(rows), slice(columns)))


def moments(days: Iterable[Floats]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Gives the share of the days on which each cell was measured, and its variance over those."""
    count, sums = 0, np.zeros((3, 1, 1))
    for no2 in days:
        known = np.nan_to_num(no2)
        count, sums = count + 1, sums + np.array([np.isfinite(no2), known, known**2])
    mean, mean_square = sums[1:] / sums[0].clip(1)
    return sums[0] / count, (mean_square - mean**2).clip(0)


def spool(days: Iterable[Floats], folder: Path) -> Floats:
    """Writes one or more maps to a temporary file as they come, and maps it into memory."""
    with TemporaryFile(dir=folder) as file:
        for day in days:
            file.write(np.asarray(day, np.float32).tobytes())
        file.flush()
        return np.asarray(np.memmap(file, np.float32, "r").reshape(-1, *day.shape[-2:]))
