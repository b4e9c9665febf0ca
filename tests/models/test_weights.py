import json

import pytest
import safetensors.torch
import torch

from models import weights
from models.errors import ModelError
from pipeline.files import checksum


def test_the_shipped_record_is_the_one_inside_the_weights():
    with safetensors.safe_open(weights.find("paper"), "pt") as file:
        inside = json.loads(file.metadata()["record"])
    assert inside == json.loads((weights.SHIPPED / "paper.json").read_text())


def test_the_shipped_model_was_trained_on_the_training_year(shared):
    record = json.loads((weights.SHIPPED / "paper.json").read_text())
    assert record["data"]["sha256"] == checksum(shared / "accuracy/train/no2.nc")


def test_unusable_weights_are_named(tmp_path):
    with pytest.raises(ModelError, match="no model 'papre'.*paper"):
        weights.find("papre")
    (tmp_path / "cut").write_bytes(weights.find("paper").read_bytes()[:100_000])
    with pytest.raises(ModelError, match="not a whole weights file"):
        weights.load(tmp_path / "cut")
    safetensors.torch.save_file({"x": torch.ones(1)}, tmp_path / "foreign")
    with pytest.raises(ModelError, match="no model that this version"):
        weights.load(tmp_path / "foreign")
