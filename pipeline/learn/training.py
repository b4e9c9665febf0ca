"""Real and generated masks of each kind, side by side."""

import json
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from datetime import date
from importlib.metadata import version
from pathlib import Path

import numpy as np
import torch
from filelock import FileLock, Timeout
from matplotlib.figure import Figure

from models import registry
from models.device import best_device, has_bfloat16
from models.errors import ModelError
from models.history.examples import HistorySampler
from models.history.model import Corrector, HistoryModel
from models.history.recipe import HistoryRecipe
from models.history.training import fit, validate
from models.history.views import make_views
from models.interface import UNIT_MOLECULES_CM2, Floats, OnStep
from models.paper import training as paper
from models.paper.examples import PaperRecipe, Sampler
from models.paper.masks import Bank, make_bank
from models.paper.model import PaperModel, PaperNetworks
from models.training.checkpoint import Checkpoint
from models.training.series import Series, spool, training_part
from pipeline.core.errors import No2fillError
from pipeline.core.files import replacing, write_text
from pipeline.home.kept_models import model_name
from pipeline.learn.series import DailySeries

Record = dict[str, object]

_LEAST_DAYS = 10


_ROWS, _COLUMNS = 2, 6


@dataclass(frozen=True)
class TrainingRun:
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
            partial.write_bytes(registry.serialise(networks, record))
        write_text(self.target.with_suffix(".json"), json.dumps(record, indent=2) + "\n")
        return record


@contextmanager
def prepared(
    daily: DailySeries, target: Path, recipe: HistoryRecipe | PaperRecipe, on_step: OnStep
) -> Iterator[TrainingRun]:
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
        yield TrainingRun(whole, series, checkpoint, target, inputs, started)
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


def train_history(
    daily: DailySeries,
    target: Path,
    recipe: HistoryRecipe,
    on_step: OnStep,
    parent: Path | None = None,
) -> Record:
    torch.manual_seed(recipe.seed)
    start = registry.load_networks(parent) if parent else Corrector()
    if not isinstance(start, Corrector):
        raise ModelError(f"{parent} is the paper's model, which cannot be fine-tuned")
    with prepared(daily, target, recipe, on_step) as run:
        checkpoint, findings = run.checkpoint, Record()
        if parent:
            findings["parent"] = {
                "name": model_name(parent),
                "data": registry.training_data(parent),
            }
            checkpoint = replace(checkpoint, run=f"{checkpoint.run} from {model_name(parent)}")
        views = make_views(run.series, recipe, target.parent, on_step)
        network = fit(HistorySampler(run.series, views, recipe), start, checkpoint)
        if recipe.hold_out:
            findings["validation"] = validate(HistoryModel(network), run.whole)
        return run.save(
            network, "An interpolation with earlier days, corrected by a U-Net", findings
        )


def train_paper(daily: DailySeries, target: Path, recipe: PaperRecipe, on_step: OnStep) -> Record:
    """Beside the weights and their record goes a picture of their masks."""
    with prepared(daily, target, recipe, on_step) as run:
        bank = make_bank(run.series, recipe, run.checkpoint)
        networks = paper.fit(Sampler(run.series, bank.masks), recipe, run.checkpoint)
        findings: Record = {"masks": bank.describe()}
        if recipe.hold_out:
            model = PaperModel(networks)
            findings["validation"] = paper.validate(model, run.whole, recipe.gome2_share > 0)
        draw_masks(bank, target.with_suffix(".masks.png"))
        return run.save(
            networks, "The reducer and completor of Zaytar and El Amrani (2021)", findings
        )


def draw_masks(bank: Bank, path: Path) -> None:
    sources = {"Real": bank.real} | ({"Generated": bank.generated} if bank.generated else {})
    figure = Figure((4.6 * len(sources), 1.8 * len(bank.real) + 0.3), layout="compressed")
    panels = figure.subplots(len(bank.real), len(sources), squeeze=False)
    for kind, row in zip(bank.real, panels, strict=True):
        for (source, masks), panel in zip(sources.items(), row, strict=True):
            framed = [
                np.pad(mask.astype(float), 2, constant_values=0.5)
                for mask in masks[kind][: _ROWS * _COLUMNS]
            ]
            sheet = np.block([framed[start::_ROWS] for start in range(_ROWS)])
            panel.imshow(sheet, "Blues_r", interpolation="nearest")
            panel.set_title(f"{source}: {kind.label}", fontsize="medium")
            panel.set_axis_off()
    figure.supxlabel("White is missing", fontsize="medium")
    with replacing(path) as partial:
        figure.savefig(partial, dpi=100)
