"""The kinds of model, and their weights files, each of which records how it was made.

torch is imported only where it is needed, so that a poll with nothing to fill starts quickly.
"""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

import safetensors

from models import SHIPPED
from models.errors import ModelError

if TYPE_CHECKING:
    from torch import nn

    from models.interface import Model
    from models.training.kind import ModelKind

SUFFIX = ".safetensors"
# Each kind, by the architecture that its weights files name. Only the one in use is imported.
_KINDS = {
    "history-1": "models.history.training:HISTORY",
    "history-2": "models.history.training:HISTORY",
    "history-3": "models.history.training:HISTORY",
    "history-4": "models.history.training:HISTORY",
    "paper-1": "models.paper.training:PAPER",
}
# These load the weights that can run on a CPU without torch, and give None for any others.
_COMPILED = {"history-4": "models.history.graph:load"}


def kinds() -> dict[str, ModelKind]:
    return {kind.name: kind for kind in map(resolve_name, _KINDS.values())}


def kind_of(path: Path) -> ModelKind:
    if (architecture := _metadata(path).get("architecture")) not in _KINDS:
        raise ModelError(f"{str(path)!r} is no model that this version of no2fill knows")
    kind: ModelKind = resolve_name(_KINDS[architecture])
    return kind


def shipped() -> dict[str, Path]:
    return {path.stem: path for path in sorted(SHIPPED.glob(f"*{SUFFIX}"))}


def find(name: str, folder: Path = Path()) -> Path:
    """Finds a shipped model by its name, or a weights file by its path from `folder`."""
    path = shipped().get(name, folder / Path(name).expanduser())
    if not path.is_file():
        raise ModelError(
            f"there is no model {name!r}: name one of {', '.join(shipped())}, or a {SUFFIX} file"
        )
    return path


def serialise(kind: ModelKind, network: nn.Module, made: Mapping[str, object]) -> bytes:
    from safetensors.torch import save

    tensors = {name: tensor.contiguous() for name, tensor in network.state_dict().items()}
    return save(tensors, {"architecture": kind.architecture, "record": json.dumps(made)})


def record(path: Path) -> dict[str, Any]:
    """Reads the data, recipe and scores that the model's training recorded."""
    return dict(json.loads(_metadata(path).get("record", "{}")))


def training_data(path: Path) -> list[dict[str, Any]]:
    """Lists the days and ground that a model has learnt from, those of its ancestors included."""
    made = record(path)
    own = [made["data"], *made.get("more_data", [])] if "data" in made else []
    return [*own, *made.get("parent", {}).get("data", [])]


def load_network(path: Path, kind: ModelKind | None = None) -> nn.Module:
    from safetensors.torch import load_file

    network = (kind or kind_of(path)).new_network()
    try:
        network.load_state_dict(load_file(path))
    except RuntimeError as error:
        raise ModelError(f"{str(path)!r} is not a whole weights file: {error}") from error
    if not all(tensor.isfinite().all() for tensor in network.state_dict().values()):
        raise ModelError(f"{str(path)!r} holds weights that are not finite")
    return network


def load(path: Path, threads: int | None = None) -> Model:
    """By default, the model computes on as many threads as `OMP_NUM_THREADS` or the CPU allows."""
    compiled = _COMPILED.get(_metadata(path).get("architecture", ""))
    if compiled and not gpu_name():
        model: Model | None = resolve_name(compiled)(path, threads or cpu_threads())
        if model:
            return model

    import torch

    if threads:
        torch.set_num_threads(threads)
    kind = kind_of(path)
    return kind.as_model(load_network(path, kind), None)


def gpu_name() -> str | None:
    """Asking torch takes seconds, so it is asked only where there is NVIDIA's or WSL's driver."""
    if not any(Path(device).exists() for device in ("/dev/nvidiactl", "/dev/dxg")):
        return None
    import torch

    return torch.cuda.get_device_name() if torch.cuda.is_available() else None


def cpu_threads() -> int:
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return int(limit) if limit.isdecimal() and int(limit) else len(os.sched_getaffinity(0))


def _metadata(path: Path) -> dict[str, str]:
    try:
        with safetensors.safe_open(path, "np") as file:
            return dict(file.metadata() or {})
    except safetensors.SafetensorError as error:
        raise ModelError(f"{str(path)!r} is not a whole weights file: {error}") from error
