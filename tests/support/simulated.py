"""A simulated town that is there every day, under weather that is not."""

import numpy as np
from scipy import ndimage

from tests.support.files import SMALL

TOWN = (30, 40)


def town_days(count, shape=SMALL.shape, seed=0):
    """The true fields in molecules/cm2, and the same with noise and clouds."""
    random, (rows, columns) = np.random.default_rng(seed), np.indices(shape)

    def patterns(cells):
        noise = ndimage.gaussian_filter(random.normal(size=(count, *shape)), (0, cells, cells))
        return noise / noise.std()

    town = 6 * np.exp(-((rows - TOWN[0]) ** 2 + (columns - TOWN[1]) ** 2) / 18)
    truth = 1e15 * (1 + town) * np.exp(0.25 * patterns(10))
    seen = np.where(patterns(6) > 0.3, np.nan, truth + random.normal(0, 1e14, truth.shape))
    return truth.astype(np.float32), seen.astype(np.float32)
