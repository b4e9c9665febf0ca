"""Small simulated series to train on."""

import numpy as np

from models.training.checkpoint import Checkpoint
from models.training.series import Series
from tests.support.simulated import field

SHAPE = (64, 72)


def series(with_prior=True, gaps=0.4, **changes):
    no2 = np.stack([field(seed, SHAPE, gaps) for seed in range(30)]) / 1e15
    prior = np.random.default_rng(0).random((3, 4 * SHAPE[0], 4 * SHAPE[1]), np.float32)
    return Series(no2, prior if with_prior else None, 0.25, **changes)


def checkpoint(folder, run="run", on_step=lambda *_: None):
    return Checkpoint(folder, run, on_step)
