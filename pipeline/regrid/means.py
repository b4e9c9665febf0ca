"""From overlap-weighted sums to a cell's measurement, the same for every source."""

import numpy as np
from numpy.typing import NDArray

from models.interface import Measurements
from pipeline.grid import Doubles

# A cell is observed where the overlaps sum to half of it, give or take rounding.
_LEAST_OVERLAP = 0.5 - 1e-9
_ROUNDING = 1e-6


def terms(
    no2: NDArray[np.floating], sigma: NDArray[np.floating], weight: NDArray[np.floating] | float
) -> Doubles:
    """The layers whose overlap-weighted sums `means` takes."""
    measured = np.isfinite(no2)
    has_sigma = measured & np.isfinite(sigma)
    layers = (np.where(measured, no2, 0), np.where(has_sigma, sigma, 0), measured * weight)
    return np.stack([measured, has_sigma, *layers], dtype=np.float64)


def means(sums: Doubles) -> Measurements:
    overlap, sigma_overlap, no2, sigma, weight = sums
    observed = overlap >= _LEAST_OVERLAP
    result = Measurements.empty(overlap.shape)
    np.divide(no2, overlap, out=result.no2, where=observed)
    np.divide(sigma, sigma_overlap, out=result.sigma, where=observed & (sigma_overlap > _ROUNDING))
    np.copyto(result.weight, weight, where=observed)
    return result
