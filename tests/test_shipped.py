"""The shipped weights agree with their records, scores and recipes."""

import json
from dataclasses import asdict, replace

import pytest

from benchmarks.table4 import RECIPE
from models import SHIPPED, registry
from models.history.recipe import CONTINUING_RATE, FINISHING
from pipeline.core.grid import MOROCCO, Grid
from pipeline.home.inputs import Options
from pipeline.home.kept_models import model_name
from pipeline.learn.series import Prior, of_file
from pipeline.learn.training import describe_data, spool_series


@pytest.mark.parametrize("name", ["history", "paper"])
def test_the_shipped_record_is_the_one_inside_the_weights(name):
    beside = json.loads((SHIPPED / f"{name}.json").read_text())
    assert registry.record(registry.find(name)) == beside
    assert registry.find(name).stat().st_size < 20e6


def test_the_shipped_scores_are_those_of_the_shipped_weights():
    scores = json.loads((SHIPPED / "scores.json").read_text())
    assert list(scores) == [model_name(path) for path in registry.shipped().values()]


def test_make_weights_has_the_shipped_recipe():
    record = registry.record(registry.find("history"))
    recipe = replace(FINISHING, steps=12000, seed=3, hold_out=False, rate=CONTINUING_RATE)
    assert asdict(recipe).items() <= record["recipe"].items()
    assert record["parent"]["name"].startswith("regions-")
    options = "--no-hold-out --steps 12000 --seed 3 --finish --from build/regions.safetensors"
    assert options in (SHIPPED.parents[1] / "Makefile").read_text()


def test_the_shipped_paper_model_is_table_4s_adversarial_row_with_disguised_tiles():
    record = json.loads((SHIPPED / "paper.json").read_text())
    assert record["recipe"] == asdict(replace(RECIPE, disguise=True))
    assert record["recipe"]["adversarial_weight"] > 0
    assert record["recipe"]["masks"] == "generated"


@pytest.mark.parametrize("name", ["history", "paper"])
def test_the_shipped_models_were_trained_on_the_training_year(shared, tmp_path, name):
    with of_file(shared / "accuracy/train/no2.nc", Options()) as file:
        prior = Prior.read(shared / "accuracy/train/prior.tif", file.grid)
        daily = replace(file, prior=prior if name == "paper" else None)
        data = describe_data(daily, spool_series(daily, tmp_path, lambda *_: None))
    learnt = registry.training_data(registry.find(name))
    assert learnt.count(data) == {"history": 5, "paper": 1}[name]
    others = [Grid(**each["grid"]) for each in learnt if each != data]
    assert len(others) == {"history": 10, "paper": 5}[name]
    assert not any(each.overlaps(MOROCCO) for each in others)
