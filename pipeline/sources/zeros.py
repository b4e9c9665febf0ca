"""Decides whether the zeros of a gridded map are measurements or gaps.

The limits were set on a year of TROPOMI over six training regions, as it is and with its gaps
written as 0.
"""

from typing import Literal

import numpy as np
from scipy import ndimage

from pipeline.grid import Doubles

type Meaning = Literal["measurements", "gaps", "unclear"]

_FEWEST_TO_JUDGE = 20
# A step is measured against the map's median value.
_FINEST_STEP = 1e-5
_COARSE_STEP = 0.05
_WIDE_PATCH_CELLS = 11


def meaning(values: Doubles, is_integer: bool, declares_gaps: bool) -> Meaning:
    """What 0 stands for in one map, whose other gaps are NaN."""
    zeros = values == 0
    if not zeros.any():
        return "measurements"
    others = values[np.isfinite(values) & ~zeros]
    if not others.size:
        if is_integer and zeros.sum() < _FEWEST_TO_JUDGE:
            return "measurements"
        return "unclear" if is_integer else "gaps"

    typical = np.median(abs(others))
    distances = np.diff(np.unique(np.append(others, 0)))
    step = distances.min()
    remainders = abs(distances / step - (distances / step).round())
    comes_in_steps = step > _FINEST_STEP * typical and np.median(remainders) < 0.01  # noqa: PLR2004
    if not (is_integer or comes_in_steps):
        return "gaps"
    has_no_other_mark = is_integer and not declares_gaps and np.isfinite(values).all()
    limit = 1 if has_no_other_mark else _most_natural_clumping(values, step)
    if zeros.sum() < _FEWEST_TO_JUDGE or _clumping(values) <= limit:
        return "measurements"
    # In fine steps, hardly a measurement is lost with the zeros. In coarse ones, many would be.
    return "gaps" if step < _COARSE_STEP * typical else "unclear"


def _clumping(values: Doubles) -> float:
    """How many times more often a zero has an equal neighbour than any other value has."""
    first = np.append(values[1:], values[:, 1:])
    second = np.append(values[:-1], values[:, :-1])
    has_zero = (first == 0) | (second == 0)
    equal, unequal = first == second, abs(first - second) > 0
    odds_of_zeros, odds_of_others = (
        (equal & pairs).sum() / ((unequal & pairs).sum() + 1) for pairs in (has_zero, ~has_zero)
    )
    return float(odds_of_zeros / (odds_of_others + 0.05))


def _most_natural_clumping(values: Doubles, step: float) -> float:
    """Less clumping is believed of zeros that form a wide patch, or are oddly common."""
    zeros = values == 0
    if ndimage.minimum_filter(zeros, _WIDE_PATCH_CELLS, mode="constant").any():
        return 1.5
    one_step_away = max((abs(values - x) < step / 2).sum() for x in (step, -step))
    return 3 if zeros.sum() > 8 * (one_step_away + 1) else 10
