"""Trains the history model on a series of days, from nothing or from a parent."""

from dataclasses import replace
from pathlib import Path

import torch

from models import weights
from models.errors import ModelError
from models.history.examples import HistorySampler
from models.history.loop import train
from models.history.model import HistoryModel
from models.history.network import Corrector
from models.history.recipe import HistoryRecipe
from models.history.validation import validate
from models.history.views import make_views
from models.interface import OnStep
from pipeline.daily import Daily
from pipeline.filling.kept_models import model_name
from pipeline.training.run import Record, prepared


def train_history(
    daily: Daily, target: Path, recipe: HistoryRecipe, on_step: OnStep, parent: Path | None = None
) -> Record:
    torch.manual_seed(recipe.seed)
    start = weights.load_networks(parent) if parent else Corrector()
    if not isinstance(start, Corrector):
        raise ModelError(f"{parent} is the paper's model, which cannot be fine-tuned")
    with prepared(daily, target, recipe, on_step) as run:
        checkpoint, findings = run.checkpoint, Record()
        if parent:
            findings["parent"] = {"name": model_name(parent), "data": weights.training_data(parent)}
            checkpoint = replace(checkpoint, run=f"{checkpoint.run} from {model_name(parent)}")
        views = make_views(run.series, recipe, target.parent, on_step)
        network = train(HistorySampler(run.series, views, recipe), start, checkpoint)
        if recipe.hold_out:
            findings["validation"] = validate(HistoryModel(network), run.whole)
        return run.save(
            network, "An interpolation with earlier days, corrected by a U-Net", findings
        )
