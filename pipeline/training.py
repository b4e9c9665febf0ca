"""Trains the paper's model on a gridded file, and records how."""

import json
import time
from collections.abc import Callable
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path

import numpy as np
import torch

from models import weights
from models.device import best_device, has_bfloat16
from models.paper.model import PaperModel
from models.training.examples import Series
from models.training.loop import Recipe, train
from models.training.validation import training_part, validate
from pipeline import prior
from pipeline.errors import BadInputError
from pipeline.files import checksum, replacing, write_text
from pipeline.regrid.cells import RegriddedFile
from pipeline.sources.formats import naming, open_gridded
from pipeline.sources.options import Options

# Training holds the series in memory a few times over.
LARGEST_VALUES = 500_000_000


def train_file(
    paths: tuple[Path, Path],
    prior_path: Path | None,
    options: Options,
    recipe: Recipe,
    on_step: Callable[[int], None],
) -> dict[str, object]:
    """Write the weights, and their record beside them as JSON. Returns the record."""
    source_path, target_path = paths
    series, data = _read_series(source_path, prior_path, options)
    target_path.parent.mkdir(parents=True, exist_ok=True)
    checkpoint, started = target_path.with_suffix(".checkpoint"), time.monotonic()
    resumed = checkpoint.exists()
    networks = train(training_part(series), recipe, checkpoint, on_step)
    device = best_device()
    record: dict[str, object] = {
        "method": "The reducer and completor of Zaytar and El Amrani (2021), on squared error",
        "data": data,
        "prior": prior_path and {"file": prior_path.name, "sha256": checksum(prior_path)},
        "recipe": asdict(recipe),
        "run": {
            "no2fill": version("no2fill"),
            "torch": torch.__version__,
            "device": device.type,
            "threads": torch.get_num_threads(),
            "bfloat16": has_bfloat16(device),
            "minutes": None if resumed else round((time.monotonic() - started) / 60, 1),
        },
        "validation": validate(PaperModel(networks), series),
    }
    with replacing(target_path) as partial:
        partial.write_bytes(weights.serialise(networks, record))
    write_text(target_path.with_suffix(".json"), json.dumps(record, indent=2) + "\n")
    checkpoint.unlink(missing_ok=True)
    return record


def _read_series(
    path: Path, prior_path: Path | None, options: Options
) -> tuple[Series, dict[str, object]]:
    with naming(path), open_gridded(path, options, None) as source:
        grid = source.axes.as_grid()
        file = RegriddedFile(source, grid)
        period = list(file.steps_by_day)
        if len(period) * grid.rows * grid.columns > LARGEST_VALUES:
            raise BadInputError(f"its days times its cells pass the limit of {LARGEST_VALUES}")
        no2 = np.stack([file.read(day).no2 for day in period])
    rgb = prior.as_rgb(prior.read_picture(prior_path, grid)) if prior_path else None
    return Series.of(no2, rgb, grid.lat_step), {
        "file": path.name,
        "sha256": checksum(path),
        "instrument": source.instrument,
        "days": f"{period[0]} to {period[-1]}",
        "grid": str(grid),
    }
