import json
from dataclasses import asdict, replace

import pytest
import safetensors.torch
import torch

from benchmarks.table4 import RECIPE
from models import weights
from models.errors import ModelError
from models.history.recipe import CONTINUING_RATE, FINISHING
from pipeline.daily import Prior, of_file
from pipeline.filling.kept_models import model_name
from pipeline.sources.options import Options
from pipeline.training.run import prepared


@pytest.mark.parametrize("name", ["history", "paper"])
def test_the_shipped_record_is_the_one_inside_the_weights(name):
    beside = json.loads((weights.SHIPPED / f"{name}.json").read_text())
    assert weights.record(weights.find(name)) == beside
    assert weights.find(name).stat().st_size < 20e6


def test_the_shipped_scores_are_those_of_the_shipped_weights():
    scores = json.loads((weights.SHIPPED / "scores.json").read_text())
    assert list(scores) == [model_name(path) for path in weights.shipped().values()]


def test_make_weights_has_the_shipped_recipe():
    record = weights.record(weights.find("history"))
    recipe = replace(FINISHING, steps=32000, seed=1, hold_out=False, rate=CONTINUING_RATE)
    assert record["recipe"] == asdict(recipe)
    assert record["parent"]["name"].startswith("footprints-")
    options = "--no-hold-out --steps 32000 --seed 1 --finish --from build/footprints.safetensors"
    assert options in (weights.SHIPPED.parents[1] / "Makefile").read_text()


def test_the_shipped_model_is_table_4s_adversarial_row():
    record = json.loads((weights.SHIPPED / "paper.json").read_text())
    assert record["recipe"] == asdict(RECIPE)
    assert record["recipe"]["adversarial_weight"] > 0
    assert record["recipe"]["masks"] == "generated"


@pytest.mark.parametrize("name", ["history", "paper"])
def test_the_shipped_models_were_trained_on_the_training_year(shared, tmp_path, name):
    with of_file(shared / "accuracy/train/no2.nc", Options()) as file:
        prior = Prior.read(shared / "accuracy/train/prior.tif", file.grid)
        daily = replace(file, prior=prior if name == "paper" else None)
        with prepared(daily, tmp_path / "a.safetensors", RECIPE, lambda *_: None) as run:
            stages = {"history": 3, "paper": 1}[name]
            assert weights.training_data(weights.find(name)) == [run.inputs["data"]] * stages


def test_unusable_weights_are_named(tmp_path):
    with pytest.raises(ModelError, match="no model 'papre'.*paper"):
        weights.find("papre")
    (tmp_path / "cut").write_bytes(weights.find("paper").read_bytes()[:100_000])
    with pytest.raises(ModelError, match="not a whole weights file"):
        weights.load(tmp_path / "cut")
    safetensors.torch.save_file({"x": torch.ones(1)}, tmp_path / "foreign")
    with pytest.raises(ModelError, match="no model that this version"):
        weights.load(tmp_path / "foreign")
    network = weights.load_networks(weights.find("history"))
    network.head.bias.data[0] = torch.nan
    (tmp_path / "nan").write_bytes(weights.serialise(network, {}))
    with pytest.raises(ModelError, match="not finite"):
        weights.load(tmp_path / "nan")
