"""Errors over hidden cells, in 1e15 molecules/cm2."""

from collections import defaultdict

import numpy as np

from models.interface import UNIT_MOLECULES_CM2, Floats, Maps

_SIGMAS_IN_90_PERCENT = 1.645
_POLLUTED_MOLECULES_CM2 = 2e15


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
