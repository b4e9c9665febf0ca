"""What training any model takes: its days spooled, a checkpoint, and a record of how it went."""

import json
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from datetime import date
from importlib.metadata import version
from pathlib import Path

import torch
from filelock import FileLock, Timeout

from models import weights
from models.device import best_device, has_bfloat16
from models.errors import ModelError
from models.history.network import Corrector
from models.history.recipe import HistoryRecipe
from models.interface import UNIT_MOLECULES_CM2, Floats, OnStep
from models.paper.networks import PaperNetworks
from models.paper.recipe import Recipe
from models.training.checkpoint import Checkpoint
from models.training.series import Series, spool, training_part
from pipeline.daily import Daily
from pipeline.errors import No2fillError
from pipeline.files import replacing, write_text

Record = dict[str, object]

_LEAST_DAYS = 10


@dataclass(frozen=True)
class Run:
    """`series` is the part of `whole` to learn from. `started` is None if the run was resumed."""

    whole: Series
    series: Series
    checkpoint: Checkpoint
    target: Path
    inputs: Record
    started: float | None

    def save(
        self, networks: Corrector | PaperNetworks, method: str, findings: Mapping[str, object]
    ) -> Record:
        """Write the weights, and their record both inside and beside them."""
        run = {
            "no2fill": version("no2fill"),
            "torch": torch.__version__,
            "device": best_device().type,
            "threads": torch.get_num_threads(),
            "bfloat16": has_bfloat16(best_device()),
            "minutes": self.started and round((time.monotonic() - self.started) / 60, 1),
        }
        record = {"method": method, **self.inputs, "run": run, **findings}
        with replacing(self.target) as partial:
            partial.write_bytes(weights.serialise(networks, record))
        write_text(self.target.with_suffix(".json"), json.dumps(record, indent=2) + "\n")
        return record


@contextmanager
def prepared(
    daily: Daily, target: Path, recipe: HistoryRecipe | Recipe, on_step: OnStep
) -> Iterator[Run]:
    """Spool the days beside `target`. Success clears the checkpoint."""
    folder, measured = target.with_suffix(".checkpoints"), list[date]()
    started = None if folder.exists() else time.monotonic()

    def maps() -> Iterator[Floats]:
        for day, no2 in daily.measured():
            measured.append(day)
            on_step("Days read", len(measured), len(daily.days))
            yield no2 / UNIT_MOLECULES_CM2
        if len(measured) < _LEAST_DAYS:
            raise ModelError(
                f"training needs {_LEAST_DAYS} measured days or more, and has {len(measured)}"
            )
        on_step("Days read", len(measured), len(measured))

    target.parent.mkdir(parents=True, exist_ok=True)
    with _alone(target):
        no2, rgb = spool(maps(), target.parent), daily.prior.rgb if daily.prior else None
        ordinals = tuple(day.toordinal() for day in measured)
        whole = Series(no2, rgb, daily.grid.lat_step, daily.footprint_cells, ordinals=ordinals)
        series = training_part(whole) if recipe.hold_out else whole
        data = {
            "name": daily.name,
            "sha256": series.checksum(),
            "instrument": daily.instrument,
            "first_day": str(measured[0]),
            "last_day": str(measured[len(series.no2) - 1]),
            "grid": daily.grid.model_dump(),
        }
        inputs: Record = {
            "data": data,
            "prior": daily.prior and daily.prior.name,
            "recipe": asdict(recipe),
        }
        checkpoint = Checkpoint(folder, f"{recipe} on {data['sha256']}", on_step)
        yield Run(whole, series, checkpoint, target, inputs, started)
        checkpoint.clear()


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
