import json
from dataclasses import asdict, replace

import pytest
import safetensors.torch
import torch

from benchmarks.table4 import RECIPE
from models import weights
from models.errors import ModelError
from models.training.recipe import MaskSource
from pipeline.daily import Prior, of_file
from pipeline.sources.options import Options
from pipeline.training import prepared


def test_the_shipped_record_is_the_one_inside_the_weights():
    with safetensors.safe_open(weights.find("paper"), "pt") as file:
        inside = json.loads(file.metadata()["record"])
    assert inside == json.loads((weights.SHIPPED / "paper.json").read_text())


def test_the_shipped_model_is_table_4s_adversarial_row():
    record = json.loads((weights.SHIPPED / "paper.json").read_text())
    assert record["recipe"] == asdict(RECIPE)
    assert record["recipe"]["adversarial_weight"] > 0
    assert record["recipe"]["masks"] == "generated"


def test_the_shipped_model_was_trained_on_the_training_year(shared, tmp_path):
    with of_file(shared / "accuracy/train/no2.nc", Options()) as file:
        daily = replace(file, prior=Prior.read(shared / "accuracy/train/prior.tif", file.grid))
        recipe = replace(RECIPE, masks=MaskSource.REAL)
        with prepared(daily, tmp_path / "a.safetensors", recipe, lambda *_: None) as run:
            assert weights.training_data(weights.find("paper")) == run.data


def test_unusable_weights_are_named(tmp_path):
    with pytest.raises(ModelError, match="no model 'papre'.*paper"):
        weights.find("papre")
    (tmp_path / "cut").write_bytes(weights.find("paper").read_bytes()[:100_000])
    with pytest.raises(ModelError, match="not a whole weights file"):
        weights.load(tmp_path / "cut")
    safetensors.torch.save_file({"x": torch.ones(1)}, tmp_path / "foreign")
    with pytest.raises(ModelError, match="no model that this version"):
        weights.load(tmp_path / "foreign")
