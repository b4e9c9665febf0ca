"""Runs the network on the CPU with ONNX Runtime, which starts and runs faster than torch.

The graph is exported from `Predictor`, and holds no weights. It serves all of `history-4`.
"""

import os
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file

from models import SHIPPED
from models.history.memory import Inputs
from models.history.model import HistoryModel
from models.interface import Floats

GRAPH = SHIPPED / "history.onnx"
_SWITCHES = ("is_local", "doubts_unseen")


def load(path: Path, threads: int) -> HistoryModel | None:
    """Gives None unless the weights are whole, and have the layers of the shipped ones."""
    weights, shipped = load_file(path), load_file(GRAPH.with_suffix(".safetensors"))
    layers, expected = ({x: (y.shape, y.dtype) for x, y in z.items()} for z in (weights, shipped))
    if layers != expected or not all(weights[name] for name in _SWITCHES):
        return None
    if not all(np.isfinite(layer).all() for layer in weights.values()):
        return None
    return HistoryModel(_Session(weights, threads).predict, weights)


class _Session:
    def __init__(self, weights: dict[str, Floats], threads: int) -> None:
        self._weights, self._threads = weights, threads

    def predict(self, inputs: Inputs[Floats]) -> Floats:
        result: Floats = self._session.run(None, inputs._asdict())[0]
        return result

    @cached_property
    def _session(self) -> Any:
        # ONNX Runtime reports to its makers, unless this is set before it is imported.
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = self._threads
        # Idle threads would otherwise spin on the cores that the other stages need.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        # Either of these would double the memory that a large window takes.
        options.enable_mem_pattern = options.enable_mem_reuse = False
        layers = {name: x for name, x in self._weights.items() if x.ndim}
        values = [*map(onnxruntime.OrtValue.ortvalue_from_numpy, layers.values())]
        options.add_external_initializers([*layers], values)
        return onnxruntime.InferenceSession(GRAPH, options, ["CPUExecutionProvider"])
