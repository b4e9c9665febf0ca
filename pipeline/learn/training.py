"""Trains any kind of model on a series of days, and writes its weights and their record."""

import json
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from datetime import date
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch
from filelock import FileLock, Timeout
from numpy.typing import NDArray

from models import UNIT_MOLECULES_CM2, registry
from models.device import best_device, has_bfloat16
from models.errors import ModelError
from models.interface import Floats, OnStep
from models.training.checkpoint import Checkpoint
from models.training.kind import ModelKind, TrainingRun
from models.training.series import Series, padded, spool, training_part
from models.training.validation import validate
from pipeline.core.files import replacing, write_text
from pipeline.home.kept_models import model_name
from pipeline.learn.series import DailySeries

_LEAST_DAYS = 10


def train(  # noqa: PLR0913
    kind: ModelKind,
    recipe: Any,
    dailies: Sequence[DailySeries],
    target: Path,
    on_step: OnStep,
    *,
    parent: Path | None = None,
) -> dict[str, object]:
    """Returns the record, which is also written inside the weights and beside them."""
    if parent and registry.kind_of(parent) is not kind:
        raise ModelError(f"{parent} is not a {kind.name} model, so training cannot go on from it")
    if len({each.quantity for each in dailies} - {None}) > 1:
        raise ModelError("the series hold different columns; train on one kind at a time")
    if len({(each.is_coarse, any(each.footprint_cells)) for each in dailies}) > 1:
        raise ModelError(
            "the series' footprints differ: wider than their cells in some, or GOME-2's; train "
            "on one kind, then on the other with --from"
        )
    checkpoints = target.with_suffix(".checkpoints")
    started = None if checkpoints.exists() else time.monotonic()
    with _locked(target):
        wholes = [spool_series(each, target.parent, on_step) for each in dailies]
        series = [training_part(each) if recipe.hold_out else each for each in wholes]
        data, *more_data = map(describe_data, dailies, series, strict=True)
        record: dict[str, object] = {
            "method": kind.description,
            "data": data,
            **({"more_data": more_data} if more_data else {}),
            "prior": "; ".join(each.prior.name for each in dailies if each.prior) or None,
            "recipe": asdict(recipe),
        }
        run_name = f"{recipe} on {', '.join(str(x['sha256']) for x in (data, *more_data))}"
        if parent:
            record["parent"] = {"name": model_name(parent), "data": registry.training_data(parent)}
            run_name += f" from {model_name(parent)}"

        checkpoint = Checkpoint(checkpoints, run_name, on_step)
        start = registry.load_network(parent) if parent else None
        tileable = [padded(each, target.parent) for each in series]
        trained = kind.train(TrainingRun(tileable, checkpoint, target.parent, start), recipe)
        if recipe.hold_out:
            model = kind.as_model(trained.network, best_device())
            record["validation"] = {
                f"series {number}: " * (len(wholes) > 1) + name: scores
                for number, whole in enumerate(wholes, 1)
                for name, scores in validate(model, whole, recipe.gome2_share > 0).items()
            }
        record |= {"run": _describe_run(started), **trained.notes}

        for name, rows in trained.pictures.items():
            _draw(rows, target.with_suffix(f".{name}.png"))
        with replacing(target) as partial:
            partial.write_bytes(registry.serialise(kind, trained.network, record))
        write_text(target.with_suffix(".json"), json.dumps(record, indent=2) + "\n")
        checkpoint.clear()
    return record


def spool_series(daily: DailySeries, folder: Path, on_step: OnStep) -> Series:
    """Copies the measured days to a temporary file in `folder`, to keep them out of memory."""
    ordinals: list[int] = []
    has_sigma: list[bool] = []

    def maps() -> Iterator[Floats]:
        for day, cells in daily.measurements():
            has_sigma.append(bool(np.isfinite(cells.sigma).any()))
            ordinals.append(day.toordinal())
            on_step("Days read", len(ordinals), len(daily.days))
            yield cells.no2 / UNIT_MOLECULES_CM2
        if len(ordinals) < _LEAST_DAYS:
            raise ModelError(
                f"training needs {_LEAST_DAYS} measured days or more, and has {len(ordinals)}"
            )
        on_step("Days read", len(ordinals), len(ordinals))

    no2, rgb = spool(maps(), folder), daily.prior.rgb if daily.prior else None
    cells = daily.grid.lat_step, daily.footprint_cells
    quality = _spool_quality(daily, ordinals, folder) if any(has_sigma) else None
    return Series(no2, rgb, *cells, ordinals=tuple(ordinals), quality=quality)


def _spool_quality(daily: DailySeries, ordinals: Sequence[int], folder: Path) -> Floats:
    chosen = (x for day, x in daily.measurements() if day.toordinal() in ordinals)
    layers = (np.stack([x.sigma / UNIT_MOLECULES_CM2, x.weight]) for x in chosen)
    return spool(layers, folder).reshape(len(ordinals), 2, *daily.grid.shape)


def describe_data(daily: DailySeries, series: Series) -> dict[str, object]:
    return {
        "name": daily.name,
        "sha256": series.checksum(),
        "instrument": daily.instrument,
        "first_day": str(date.fromordinal(series.day_numbers[0])),
        "last_day": str(date.fromordinal(series.day_numbers[-1])),
        "grid": daily.grid.model_dump(),
    }


def _describe_run(started: float | None) -> dict[str, object]:
    """A run that was resumed has no start, and so no duration."""
    return {
        "no2fill": version("no2fill"),
        "torch": torch.__version__,
        "device": best_device().type,
        "threads": torch.get_num_threads(),
        "bfloat16": has_bfloat16(best_device()),
        "minutes": started and round((time.monotonic() - started) / 60, 1),
    }


def _draw(rows: Sequence[Mapping[str, NDArray[Any]]], path: Path) -> None:
    from matplotlib.figure import Figure  # noqa: PLC0415

    figure = Figure((4.6 * len(rows[0]), 1.8 * len(rows)), layout="compressed")
    panels = figure.subplots(len(rows), len(rows[0]), squeeze=False)
    images = [titled for row in rows for titled in row.items()]
    for panel, (title, image) in zip(panels.flat, images, strict=True):
        panel.imshow(image, "Blues_r", interpolation="nearest")
        panel.set_title(title, fontsize="medium")
        panel.set_axis_off()
    with replacing(path) as partial:
        figure.savefig(partial, dpi=100)


@contextmanager
def _locked(target: Path) -> Iterator[None]:
    path = target.with_name(f".{target.name}.lock")
    try:
        lock = FileLock(path).acquire(blocking=False)
    except Timeout:
        raise ModelError(f"another run is training {target}") from None
    with lock:
        try:
            yield
        finally:
            path.unlink(missing_ok=True)
