"""The paper's model for each tile, beside its layers run as printed."""

import subprocess
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from itertools import product
from multiprocessing import get_context
from pathlib import Path
from subprocess import DEVNULL, PIPE
from tempfile import TemporaryDirectory

import numpy as np
import rasterio
import torch
import xarray as xr

from benchmarks.as_printed import BATCH_TILES, AsPrinted
from benchmarks.processes import NO2FILL, Cost, in_turns, print_table, timed
from benchmarks.simulated import write_simulated_morocco
from models import TILE_CELLS, registry
from models.device import best_device
from models.interface import Measurements, complete
from models.paper.training import STAGE
from pipeline.core.grid import CRS, MOROCCO

DAYS = 32
# `train` reports every hundredth step. The last hundred follow the two phases that start it.
STEPS, TIMED_STEPS = 200, 100
REPORT = f"{STAGE}:".encode()


def write_case(folder: Path) -> None:
    grid, path = MOROCCO.for_prior, folder / "noise.tif"
    with rasterio.open(path, "w", "GTiff", *grid.shape, 3, CRS, grid.transform, "uint8") as raster:
        raster.write(np.random.default_rng(0).integers(256, size=(3, *grid.shape), dtype=np.uint8))
    write_simulated_morocco(folder, path, DAYS)


def filling(case: Path) -> Cost:
    return _prepared_fill(case)()


@cache
def _prepared_fill(case: Path) -> Callable[[], Cost]:
    # It tunes this process as it does a command's, and must not tune the peer's.
    from flows import reuse_freed_memory  # noqa: PLC0415

    reuse_freed_memory()
    seen = Measurements.of(xr.load_dataset(case / "input.nc").no2.values)
    model = registry.load(registry.find("paper"))
    reduced = model.reduce_prior(np.full((3, *MOROCCO.for_prior.shape), 0.5, np.float32))
    sides = [slice(x, x + TILE_CELLS) for x in range(0, MOROCCO.rows, TILE_CELLS)]
    damaged = sum(np.isnan(seen.no2[:, *box]).any((1, 2)).sum() for box in product(sides, sides))
    return partial(timed, lambda: complete(model, seen, reduced), damaged)


def training(case: Path, *options: str) -> Cost:
    """Between the last two reports of `train`, so sampling and a checkpoint are included."""
    files = case / "input.nc", "--prior", case / "prior.tif", "--out", case / "a.safetensors"
    command = [NO2FILL, "train", *files, "--model=paper", "--masks=real", f"--steps={STEPS}"]
    with subprocess.Popen([*command, *options], stdout=DEVNULL, stderr=PIPE) as process:
        times = [time.perf_counter() for line in process.stderr if line.startswith(REPORT)]
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    return Cost((times[-1] - times[-2]) / TIMED_STEPS / BATCH_TILES)


def compare(case: Path) -> Iterator[tuple[str, Cost, Cost]]:
    printed = AsPrinted()
    with ProcessPoolExecutor(1, get_context("spawn")) as own:
        peer = partial(timed, printed.fill, BATCH_TILES)
        yield "Filling", *in_turns(lambda: own.submit(filling, case).result(), peer, rounds=15)
    for name, is_adversarial in (("squared error", False), ("adversarial", True)):
        ours = partial(training, case, *([] if is_adversarial else ["--adversarial-weight=0"]))
        steps = partial(_learn, printed, is_adversarial)
        yield f"Training, {name}", *in_turns(ours, steps, rounds=2)


def _learn(printed: AsPrinted, is_adversarial: bool, steps: int = 5) -> Cost:
    return timed(lambda: [printed.learn(is_adversarial) for _ in range(steps)], steps * BATCH_TILES)


def main() -> None:
    print(f"On {best_device()}, {torch.get_num_threads()} thread(s).\n")
    with TemporaryDirectory() as folder:
        write_case(Path(folder))
        print_table(compare(Path(folder)))
