"""Trains the paper's model on a series of days, and records how."""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from datetime import date
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryFile

import torch
from filelock import FileLock, Timeout

from models import weights
from models.device import best_device, has_bfloat16
from models.interface import Floats
from models.masks.bank import Bank, make_bank
from models.paper.model import PaperModel
from models.training.checkpoint import Checkpoint
from models.training.examples import Sampler
from models.training.loop import train
from models.training.recipe import Recipe
from models.training.series import Series, spool
from models.training.validation import training_part, validate
from pipeline.daily import Daily
from pipeline.errors import No2fillError
from pipeline.files import replacing, write_text
from pipeline.outputs.mask_picture import draw_masks

OnStep = Callable[[str, int, int], None]


@dataclass(frozen=True)
class Run:
    """All that the completor's training needs. `data` records what it will learn from."""

    whole: Series
    sampler: Sampler
    bank: Bank
    checkpoint: Checkpoint
    data: dict[str, object]


def train_to_file(daily: Daily, target: Path, recipe: Recipe, on_step: OnStep) -> dict[str, object]:
    """Write the weights, and beside them their record and a picture of their masks."""
    started, resumed = time.monotonic(), _checkpoint_folder(target).exists()
    with prepared(daily, target, recipe, on_step) as run:
        networks = train(run.sampler, recipe, run.checkpoint)
        record: dict[str, object] = {
            "method": "The reducer and completor of Zaytar and El Amrani (2021)",
            "data": run.data,
            "prior": daily.prior and daily.prior.name,
            "recipe": asdict(recipe),
            "run": {
                "no2fill": version("no2fill"),
                "torch": torch.__version__,
                "device": best_device().type,
                "threads": torch.get_num_threads(),
                "bfloat16": has_bfloat16(best_device()),
                "minutes": None if resumed else round((time.monotonic() - started) / 60, 1),
            },
            "masks": run.bank.describe(),
        }
        if recipe.hold_out:
            record["validation"] = validate(PaperModel(networks), run.whole, recipe.gome2_share > 0)
        with replacing(target) as partial:
            partial.write_bytes(weights.serialise(networks, record))
        draw_masks(run.bank, target.with_suffix(".masks.png"))
        write_text(target.with_suffix(".json"), json.dumps(record, indent=2) + "\n")
    return record


@contextmanager
def prepared(daily: Daily, target: Path, recipe: Recipe, on_step: OnStep) -> Iterator[Run]:
    """Spool the days beside `target` and make the masks. Success clears the checkpoint."""
    folder, measured = _checkpoint_folder(target), list[date]()

    def maps() -> Iterator[Floats]:
        for day, no2 in daily.measured():
            measured.append(day)
            on_step("Days read", len(measured), len(daily.days))
            yield no2
        on_step("Days read", len(measured), len(measured))

    target.parent.mkdir(parents=True, exist_ok=True)
    with _alone(target), TemporaryFile(dir=target.parent) as file:
        no2, rgb = spool(maps(), daily.grid.shape, file), daily.prior.rgb if daily.prior else None
        whole = Series(no2, rgb, daily.grid.lat_step, daily.footprint_cells)
        series = training_part(whole) if recipe.hold_out else whole
        checksum = series.checksum()
        checkpoint = Checkpoint(folder, f"{recipe} on {checksum}", on_step)
        bank = make_bank(series, recipe, checkpoint)
        data: dict[str, object] = {
            "name": daily.name,
            "sha256": checksum,
            "instrument": daily.instrument,
            "first_day": str(measured[0]),
            "last_day": str(measured[len(series.no2) - 1]),
            "grid": daily.grid.model_dump(),
        }
        yield Run(whole, Sampler(series, bank.masks), bank, checkpoint, data)
        checkpoint.clear()


def _checkpoint_folder(target: Path) -> Path:
    return target.with_suffix(".checkpoints")


@contextmanager
def _alone(target: Path) -> Iterator[None]:
    path = target.with_name(f".{target.name}.lock")
    try:
        lock = FileLock(path).acquire(blocking=False)
    except Timeout:
        raise No2fillError(f"another run is training {target}") from None
    with lock:
        try:
            yield
        finally:
            path.unlink(missing_ok=True)
