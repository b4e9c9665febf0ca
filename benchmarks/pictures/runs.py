"""Runs the trainings of a comparison side by side, and scores them."""

import hashlib
import json
import multiprocessing
import os
import shutil
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from benchmarks.pictures.files import Bytes
from models.training.optimiser import cosine_share
from pipeline.core.files import replacing

Confusion = NDArray[np.int64]
Job = Callable[[Path], Any]

# Each worker holds over 1 GB, and on a GPU a context of its own.
_MOST_WORKERS = 6
_WARM_UP_SHARE = 0.1
_LOG_GAIN_SPREAD = 0.2


def run_all(jobs: Mapping[str, Job], out: Path, identity: str) -> dict[str, Any]:
    """Runs each job on one thread, so that its result does not depend on the number of cores.

    A job takes a folder for its files, and returns JSON. Both wait in that folder until all jobs
    are done, so an interrupted run resumes, and leaves an earlier run's files in `out` whole.
    """
    folder = out / f"unfinished-{identity}"
    folder.mkdir(parents=True, exist_ok=True)
    paths = {name: folder / f"{name}.json" for name in jobs}
    left = {paths[name]: job for name, job in jobs.items() if not paths[name].exists()}
    start, workers = time.monotonic(), min(os.process_cpu_count() or 1, _MOST_WORKERS)
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
        try:
            for done, path in enumerate(pool.map(_run, left, left.values()), 1):
                minutes = (time.monotonic() - start) / 60
                print(
                    f"{done} of {len(left)} after {minutes:.1f} min: {path.stem}", file=sys.stderr
                )
        except BaseException:
            pool.terminate_workers()
            raise
    results = {name: json.loads(path.read_text()) for name, path in paths.items()}
    (out / "results.json").write_text(json.dumps(results))
    for file in folder.iterdir():
        if file.suffix != ".json":
            file.replace(out / file.name)
    shutil.rmtree(folder)
    return results


def _run(path: Path, job: Job) -> Path:
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    result = json.dumps(job(path.parent))
    with replacing(path) as partial_path:
        partial_path.write_text(result)
    return path


def identity_of(options: object, arrays: Iterable[NDArray[Any]]) -> str:
    """Gives a checksum of all that the results depend on, the code included."""
    digest, root = hashlib.sha256(repr(options).encode()), Path(__file__).parents[2]
    for source in sorted([*root.glob("benchmarks/**/*.py"), *root.glob("models/**/*.py")]):
        digest.update(source.read_bytes())
    for array in arrays:
        digest.update(array.tobytes())
    return digest.hexdigest()[:16]


def shares_of_rate(steps: int) -> Iterator[float]:
    return (cosine_share(done, steps, _WARM_UP_SHARE * steps) for done in range(steps))


def relit(pictures: Bytes, random: np.random.Generator) -> Bytes:
    """Changes each picture's brightness at random, and its colour a little."""
    changes = random.normal(size=(len(pictures), 1, 1, 4))
    gains = np.exp(_LOG_GAIN_SPREAD * (changes[..., :1] + changes[..., 1:] / 4))
    return (pictures * gains).clip(0, 255).astype(np.uint8)


def as_input(pictures: Bytes, device: torch.device) -> Tensor:
    """Turns (count, rows, columns, 3) bytes into what a network takes, near -2 to 2."""
    return torch.tensor(pictures, device=device).permute(0, 3, 1, 2) / 58 - 2


def confusion_of(truth: NDArray[Any], found: NDArray[Any], classes: int) -> Confusion:
    """Counts each true class (the row) by the class found (the column)."""
    pairs = truth.astype(np.int64) * classes + found
    return np.bincount(pairs.ravel(), minlength=classes**2).reshape(classes, classes)


def percent(shares: Sequence[float] | NDArray[np.float64], decimals: int = 1) -> str:
    """Gives the mean over the seeds, and their standard deviation if there are several."""
    spread = f" ± {100 * np.std(shares, ddof=1):.{decimals}f}" if len(shares) > 1 else ""
    return f"{100 * np.mean(shares):.{decimals}f}{spread}"


def print_rows(heads: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    for row in (heads, ["---"] * len(heads), *rows):
        print("|", " | ".join(cell.replace("|", r"\|") for cell in row), "|")
    print()
