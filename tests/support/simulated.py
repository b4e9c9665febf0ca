"""Simulated maps, as arrays."""

import numpy as np
from scipy import ndimage

SHAPE = (70, 90)
TOWN = (30, 40)


def town_days(count, shape=SHAPE, seed=0):
    """A town under changing weather, in molecules/cm2: true, then with noise and clouds."""
    random, (rows, columns) = np.random.default_rng(seed), np.indices(shape)

    def patterns(cells):
        noise = ndimage.gaussian_filter(random.normal(size=(count, *shape)), (0, cells, cells))
        return noise / noise.std()

    town = 6 * np.exp(-((rows - TOWN[0]) ** 2 + (columns - TOWN[1]) ** 2) / 18)
    truth = 1e15 * (1 + town) * np.exp(0.25 * patterns(10))
    seen = np.where(patterns(6) > 0.3, np.nan, truth + random.normal(0, 1e14, truth.shape))
    return truth.astype(np.float32), seen.astype(np.float32)


def field(seed=0, shape=SHAPE, gaps=0.4):
    random = np.random.default_rng(seed)
    rows, columns = np.indices(shape)
    values = 1e15 * (
        1 + np.sin(rows / 9 + seed) * np.cos(columns / 7) + random.normal(0, 0.2, shape)
    )
    cloud = np.sin(rows / 6 + 2 * seed) + np.sin(columns / 8 + seed)
    return np.where(cloud < np.quantile(cloud, gaps), np.nan, values).astype(np.float32)
