"""Writes the graph that ONNX Runtime runs. Run `make graph` after any change to the network."""

from functools import partial

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from models.history.graph import GRAPH
from models.history.memory import BLOCK_CELLS, Inputs, Memory
from models.history.model import PRIOR_CHANNELS
from models.history.network import Corrector
from models.history.prediction import Predictor

_EXAMPLE_BLOCKS = (13, 11)


class _WithWeightsAsInputs(nn.Module):
    """The exporter would fold weights of its own into constants, which could not be replaced."""

    def __init__(self, prediction: Predictor) -> None:
        super().__init__()
        self.call = partial(torch.func.functional_call, prediction)
        self.names = [name for name, _ in prediction.named_parameters()]

    def forward(self, inputs: list[Tensor], weights: list[Tensor]) -> Tensor:
        result: Tensor = self.call(dict(zip(self.names, weights, strict=True)), tuple(inputs))
        return result


def export() -> onnx.ModelProto:
    network = Corrector()
    weights = {name: x.detach().contiguous() for name, x in network.named_parameters()}
    inputs, rows, columns = _example(), torch.export.Dim("rows"), torch.export.Dim("columns")
    free = dict(zip(_EXAMPLE_BLOCKS, (rows, columns), strict=True))
    free |= {BLOCK_CELLS * size: BLOCK_CELLS * dim for size, dim in free.items()}
    shapes = [{axis: free[n] for axis, n in enumerate(x.shape) if n in free} for x in inputs]
    program = torch.onnx.export(
        _WithWeightsAsInputs(Predictor(network).eval()).eval(),
        (inputs, list(weights.values())),
        input_names=[*Inputs._fields, *weights],
        dynamic_shapes=(shapes, [None] * len(weights)),
        verbose=False,
    )
    assert program  # noqa: S101
    model: onnx.ModelProto = program.model_proto
    del model.graph.input[len(inputs) :]
    for name, layer in weights.items():
        tensor = model.graph.initializer.add(name=name, dims=layer.shape)
        tensor.data_type, tensor.data_location = tensor.FLOAT, tensor.EXTERNAL
        tensor.external_data.add(key="location", value="weights")
    # These notes quote the source, with its paths on this machine.
    graph = model.graph
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info):
        part.ClearField("metadata_props")
    return model


def _example() -> list[Tensor]:
    shape = tuple(BLOCK_CELLS * blocks for blocks in _EXAMPLE_BLOCKS)
    memory = Memory(shape, 0)
    today = [np.ones((1, *x, *shape), np.float32) for x in ((), (), (2,), (PRIOR_CHANNELS,))]
    arrays = *today, np.ones(2, np.float32), *memory.past(), *memory.earlier_days()
    return list(map(torch.tensor, arrays))


if __name__ == "__main__":
    GRAPH.write_bytes(export().SerializeToString())
