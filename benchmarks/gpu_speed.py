"""Filling and training on a GPU, beside the CPU. It needs only `models`, so a bare machine will do.

usage: python -m benchmarks.gpu_speed
"""

import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from scipy import ndimage

from benchmarks.as_printed import BATCH_TILES, AsPrinted
from benchmarks.processes import Cost, in_turns, print_table, timed
from models import UNIT_MOLECULES_CM2, registry
from models.interface import Floats, Measurements, complete
from models.training.checkpoint import Checkpoint
from models.training.kind import TrainingRun
from models.training.series import Series

DAYS, STEPS = 32, 60
GRIDS = {"Morocco's grid": 192, "the fine grid": 608}


def cloudy_days(count: int, cells: int) -> Floats:
    """Gives smooth noise in 1e15 molecules/cm2, with 40% of it under clouds."""
    noise = np.random.default_rng(0).standard_normal((2, count, cells, cells), np.float32)
    field, cloud = ndimage.uniform_filter(noise, 11, axes=(2, 3)) * 11
    return np.where(cloud > np.quantile(cloud[0], 0.6), np.float32("nan"), np.exp(field / 2))


def filling(name: str) -> Iterator[tuple[str, Cost, Cost]]:
    path = registry.find(name)
    on_cpu = registry.kind_of(path).as_model(registry.load_network(path), torch.device("cpu"))
    for grid, cells in GRIDS.items():
        days = Measurements.of(cloudy_days(on_cpu.history_days + DAYS, cells) * UNIT_MOLECULES_CM2)
        fills = [partial(complete, model, days, None) for model in (registry.load(path), on_cpu)]
        apart = np.abs(np.subtract(*(fill().no2 for fill in fills))).max()
        row = f"A day of {grid} by `{name}`, beside the CPU; they differ by up to {apart:.0e}"
        yield row, *in_turns(*(partial(timed, fill, DAYS) for fill in fills), rounds=2)


def training_step(name: str, **options: object) -> Cost:
    """Times the later half of a short run, sampling included."""
    kind, times = registry.kinds()[name], []
    series = Series(cloudy_days(120, 128), np.full((3, 512, 512), 0.5, np.float32), 0.1)
    recipe = kind.make_recipe({"steps": STEPS, **options}, False)
    with TemporaryDirectory() as folder:
        checkpoint = Checkpoint(Path(folder), name, lambda *_: times.append(time.perf_counter()))
        kind.train(TrainingRun([series], checkpoint, Path(folder)), recipe)
    return Cost(float(np.median(np.diff(times[-STEPS // 2 :]))))


def rows() -> Iterator[tuple[str, Cost, Cost | None]]:
    yield from filling("history")
    yield from filling("paper")
    yield "A training step of `history`", training_step("history"), None
    (printed,) = in_turns(partial(timed, partial(AsPrinted().learn, False)), rounds=20)
    ours = training_step("paper", adversarial_weight=0, masks="real")
    yield f"A step of `paper` on {BATCH_TILES} tiles, beside its layers as printed", ours, printed


if __name__ == "__main__":
    print(f"On {torch.cuda.get_device_name()}, and {torch.get_num_threads()} CPU threads.\n")
    print_table(rows())
