import pytest
import safetensors.torch
import torch

from models import registry
from models.errors import ModelError


def test_unusable_weights_are_named(tmp_path):
    with pytest.raises(ModelError, match="no model 'papre'.*paper"):
        registry.find("papre")
    (tmp_path / "cut").write_bytes(registry.find("paper").read_bytes()[:100_000])
    with pytest.raises(ModelError, match="not a whole weights file"):
        registry.load(tmp_path / "cut")
    safetensors.torch.save_file({"x": torch.ones(1)}, tmp_path / "foreign")
    with pytest.raises(ModelError, match="no model that this version"):
        registry.load(tmp_path / "foreign")
    network = registry.load_network(registry.find("history"))
    network.head.bias.data[0] = torch.nan
    (tmp_path / "nan").write_bytes(registry.serialise(registry.kinds()["history"], network, {}))
    with pytest.raises(ModelError, match="not finite"):
        registry.load(tmp_path / "nan")
