"""Hides measured cells from a model, and measures its error on them."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
import scipy
from numpy.typing import NDArray

from models import UNIT_MOLECULES_CM2
from models.interface import Floats, Maps, Measurements, Model, complete
from models.windows import Box

SIGMAS_IN_90_PERCENT = 1.645
_POLLUTED_MOLECULES_CM2 = 2e15
# These divide the levels of pollution, in 1e15 molecules/cm2.
LEVELS = (1, 2, 4, 8)
_BY_LEVEL = ("truth", "bias", "mae")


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
    given_away = scipy.ndimage.maximum_filter(np.isfinite(seen), size, axes=(-2, -1))
    return seen, np.where(given_away, np.float32("nan"), no2)


@dataclass(frozen=True)
class Trial:
    """`shown` ends with the day to fill, and `truth` is NaN where it is not scored.

    A truth in a cell that is shown scores the best estimate.
    """

    shown: Measurements
    truth: Floats
    # This is the truth's own error, if the truth is a measurement that states one.
    truth_sigma: Floats | float = 0

    @classmethod
    def under_first_cover(
        cls,
        shown: Measurements,
        covers: Iterable[NDArray[np.bool_]],
        footprint_cells: tuple[int, int],
    ) -> Trial | None:
        """Hides part of the last day, in place, under the first cover that leaves any to score."""
        for cover in covers:
            seen, truth = hide(shown.no2[-1], cover, footprint_cells)
            if np.isfinite(seen).any() and np.isfinite(truth).any():
                noise = np.nan_to_num(shown.sigma[-1])
                shown.no2[-1], shown.sigma[-1, cover], shown.weight[-1, cover] = seen, np.nan, 0
                return cls(shown, truth, noise)
        return None


class Errors:
    """Adds up errors in 1e15 molecules/cm2. For each figure, `sums` has one number for each map."""

    def __init__(self) -> None:
        self.sums: dict[str, list[float]] = defaultdict(list)
        self._cells: dict[str, int] = defaultdict(int)
        # For each level of the truth, this has its cells and the sums of `_BY_LEVEL`.
        self._levels = np.zeros((1 + len(_BY_LEVEL), len(LEVELS) + 1))

    def score(self, model: Model, reduced_prior: Floats | None, trial: Trial) -> Floats:
        """Fills the trial's day as the service would, adds its errors, and returns the fill."""
        maps = complete(model, trial.shown[-model.history_days - 1 :], reduced_prior)[0]
        self.add_trial(maps, trial)
        return maps.no2

    def add_trial(self, maps: Maps, trial: Trial) -> None:
        sigma = np.hypot(maps.sigma, trial.truth_sigma, dtype=np.float32)
        self.add(
            replace(maps, sigma=sigma), np.where(maps.observed, np.float32("nan"), trial.truth)
        )
        self.add_measured(maps, trial.truth)

    def add(self, maps: Maps, truth: Floats) -> None:
        """Compare wherever `truth` is known and the day has a map."""
        scored = np.isfinite(truth) & np.isfinite(maps.no2)
        error = (maps.no2[scored] - truth[scored]).astype(np.float64) / UNIT_MOLECULES_CM2
        sigma = maps.sigma[scored] / UNIT_MOLECULES_CM2
        within, has_sigma = np.abs(error) <= SIGMAS_IN_90_PERCENT * sigma, np.isfinite(sigma)
        polluted = truth[scored] > _POLLUTED_MOLECULES_CM2
        self._count(
            {
                "mae": np.abs(error),
                "mse": np.square(error),
                "bias": error,
                "within_90": within[has_sigma],
                "mae_polluted": np.abs(error[polluted]),
                "within_90_polluted": within[has_sigma & polluted],
            }
        )
        level = np.digitize(truth[scored] / UNIT_MOLECULES_CM2, LEVELS)
        terms = None, truth[scored] / UNIT_MOLECULES_CM2, error, np.abs(error)
        self._levels += [np.bincount(level, each, len(LEVELS) + 1) for each in terms]

    def add_measured(self, maps: Maps, truth: Floats) -> None:
        """Compares the best estimate of measured cells with a truth that is finer than they are."""
        scored = np.isfinite(truth) & maps.observed
        error = (maps.best[scored] - truth[scored]).astype(np.float64)
        sigma = maps.best_sigma[scored]
        self._count(
            {
                "mae_measured": np.abs(error) / UNIT_MOLECULES_CM2,
                "mse_measured": np.square(error / UNIT_MOLECULES_CM2),
                "within_90_measured": (np.abs(error) <= SIGMAS_IN_90_PERCENT * sigma)[sigma >= 0],
            }
        )

    def _count(self, figures: Mapping[str, NDArray[Any]]) -> None:
        for name, values in figures.items():
            self.sums[name].append(float(values.sum()))
            self._cells[name] += values.size

    def by_level(self) -> dict[str, dict[str, float]]:
        """Gives the cells and their mean errors for each level of the truth that has any."""
        names = [f"under {LEVELS[0]}", *(f"{x} to {y}" for x, y in pairwise(LEVELS))]
        return {
            name: {"cells": int(cells)}
            | {x: round(total / cells, 4) for x, total in zip(_BY_LEVEL, sums, strict=True)}
            for name, (cells, *sums) in zip(
                [*names, f"over {LEVELS[-1]}"], self._levels.T.tolist(), strict=True
            )
            if cells
        }

    def scores(self) -> dict[str, float]:
        """A figure with no cells behind it is left out."""
        means = {
            x: round(sum(self.sums[x]) / cells, 4) for x, cells in self._cells.items() if cells
        }
        return {"cells": self._cells["mae"]} | means


def first_later_day(days: int) -> int:
    return days * 9 // 10


def held_out_ground(shape: tuple[int, int]) -> Box:
    rows, columns = shape
    return slice(rows // 4, rows * 7 // 12), slice(columns // 5, columns * 2 // 5)
