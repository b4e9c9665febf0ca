import os
import subprocess
import sys

import numpy as np
import pytest
import torch

from models import registry
from models.history import graph
from models.history.prediction import as_model
from models.interface import Measurements, complete
from tests.support.simulated import town_days

pytest.importorskip("onnxruntime")

FILLING = """
import sys
import numpy as np
from models import registry
from models.history import graph
from models.interface import Measurements, complete
model = graph.load(registry.find("history"), 1)
complete(model, Measurements.of(np.ones((101, 9, 9), "f4")), None)
assert "onnxruntime" in sys.modules and "torch" not in sys.modules
"""


@pytest.mark.parametrize("shape", [(3, 5), (16, 100), (90, 20), (70, 130)])
def test_the_graph_computes_what_the_code_does_with_any_weights(tmp_path, shape):
    """If this fails after a change to the network or its features, run `make graph`."""
    torch.manual_seed(0)
    network, path = registry.load_network(registry.find("history")), tmp_path / "other"
    for parameter in network.parameters():
        parameter.data += 0.01 * torch.randn_like(parameter)
    path.write_bytes(registry.serialise(registry.kinds()["history"], network, {}))
    seen = town_days(102, (90, 130))[1][:, -shape[0] :, -shape[1] :]
    seen[-1, 0, 0] = 1e15
    days = Measurements(seen, abs(seen) / 3, np.full_like(seen, 1.5))
    prior = np.random.default_rng(0).normal(size=(4, *shape)).astype("f4")
    exported, eager = (
        complete(model, days, prior)
        for model in (graph.load(path, 2), as_model(network, torch.device("cpu")))
    )
    np.testing.assert_allclose(exported.best, eager.best, rtol=0, atol=1e11)
    np.testing.assert_allclose(exported.best_sigma, eager.best_sigma, rtol=0, atol=1e11)


def test_filling_needs_no_torch_and_collects_no_telemetry(tmp_path):
    """With telemetry on, ONNX Runtime would write an id and a queue of events into the cache."""
    own = {"HOME": str(tmp_path), "PATH": os.defpath, "PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", FILLING], env=own, check=True)
    assert not list(tmp_path.iterdir())


def test_the_graph_names_no_file():
    assert b".py" not in graph.GRAPH.read_bytes()
