"""Hides measured cells from a model, and measures its error on them."""

from collections import defaultdict

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from models.interface import UNIT_MOLECULES_CM2, Floats, Maps
from models.windows import Box

_SIGMAS_IN_90_PERCENT = 1.645
_POLLUTED_MOLECULES_CM2 = 2e15


def hide(
    no2: Floats, cover: NDArray[np.bool_], footprint_cells: tuple[int, int]
) -> tuple[Floats, Floats]:
    """Split maps into what stays seen and what is scored; each is NaN elsewhere.

    A map merges all of its day's overpasses, so `cover` hides from all of them. A hidden cell that
    could share a footprint with a seen one is not scored, since that one gives its value away.
    Only covers of a cloud's size therefore leave anything to score on GOME-2's maps.
    """
    seen = np.where(cover, np.float32("nan"), no2)
    size = [2 * cells + 1 for cells in footprint_cells]
    given_away = ndimage.maximum_filter(np.isfinite(seen), size, axes=(-2, -1))
    return seen, np.where(given_away, np.float32("nan"), no2)


class Errors:
    """`sums` has one number of each figure for each call of `add`; no map is kept."""

    def __init__(self) -> None:
        self.sums: dict[str, list[float]] = defaultdict(list)
        self._cells: dict[str, int] = defaultdict(int)

    def add(self, maps: Maps, truth: Floats) -> None:
        """Compare wherever `truth` is known and the day has a map."""
        scored = np.isfinite(truth) & np.isfinite(maps.no2)
        error = (maps.no2[scored] - truth[scored]).astype(np.float64) / UNIT_MOLECULES_CM2
        sigma = maps.sigma[scored] / UNIT_MOLECULES_CM2
        within, has_sigma = np.abs(error) <= _SIGMAS_IN_90_PERCENT * sigma, np.isfinite(sigma)
        polluted = truth[scored] > _POLLUTED_MOLECULES_CM2
        for name, values in {
            "mae": np.abs(error),
            "mse": np.square(error),
            "bias": error,
            "within_90": within[has_sigma],
            "mae_polluted": np.abs(error[polluted]),
            "within_90_polluted": within[has_sigma & polluted],
        }.items():
            self.sums[name].append(float(values.sum()))
            self._cells[name] += values.size

    def scores(self) -> dict[str, float]:
        """A figure that no cell bears on is left out."""
        means = {
            x: round(sum(self.sums[x]) / cells, 4) for x, cells in self._cells.items() if cells
        }
        return {"cells": self._cells["mae"]} | means


def first_later_day(days: int) -> int:
    return days * 9 // 10


def held_out_ground(shape: tuple[int, int]) -> Box:
    rows, columns = shape
    return slice(rows // 4, rows * 7 // 12), slice(columns // 5, columns * 2 // 5)
