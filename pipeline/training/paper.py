"""Trains the paper's model on a series of days."""

from pathlib import Path

from models.interface import OnStep
from models.masks.bank import make_bank
from models.paper.examples import Sampler
from models.paper.loop import train
from models.paper.model import PaperModel
from models.paper.recipe import Recipe
from models.paper.validation import validate
from pipeline.daily import Daily
from pipeline.outputs.mask_picture import draw_masks
from pipeline.training.run import Record, prepared


def train_paper(daily: Daily, target: Path, recipe: Recipe, on_step: OnStep) -> Record:
    """Beside the weights and their record goes a picture of their masks."""
    with prepared(daily, target, recipe, on_step) as run:
        bank = make_bank(run.series, recipe, run.checkpoint)
        networks = train(Sampler(run.series, bank.masks), recipe, run.checkpoint)
        findings: Record = {"masks": bank.describe()}
        if recipe.hold_out:
            model = PaperModel(networks)
            findings["validation"] = validate(model, run.whole, recipe.gome2_share > 0)
        draw_masks(bank, target.with_suffix(".masks.png"))
        return run.save(
            networks, "The reducer and completor of Zaytar and El Amrani (2021)", findings
        )
