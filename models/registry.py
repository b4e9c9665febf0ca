"""The kinds of model, and their weights files, each of which records how it was made.

torch is imported only where it is needed, so that a poll with nothing to fill starts quickly.
"""

import json
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

import safetensors

from models.errors import ModelError

if TYPE_CHECKING:
    from torch import nn

    from models.interface import Model
    from models.training.kind import ModelKind

SHIPPED = Path(__file__).with_name("shipped")
SUFFIX = ".safetensors"
# Each kind, by the architecture that its weights files name. Only the one in use is imported.
_KINDS = {
    "history-1": "models.history.training:HISTORY",
    "history-2": "models.history.training:HISTORY",
    "history-3": "models.history.training:HISTORY",
    "paper-1": "models.paper.training:PAPER",
}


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


def load(path: Path) -> Model:
    from models.device import on_best_device

    kind = kind_of(path)
    return on_best_device(partial(kind.as_model, load_network(path, kind)))


def _metadata(path: Path) -> dict[str, str]:
    try:
        with safetensors.safe_open(path, "np") as file:
            return dict(file.metadata() or {})
    except safetensors.SafetensorError as error:
        raise ModelError(f"{str(path)!r} is not a whole weights file: {error}") from error
