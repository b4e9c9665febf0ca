"""The kinds of model, and their weights files, each of which records how it was made."""

import json
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from models.errors import ModelError
from models.interface import Model

if TYPE_CHECKING:
    from models.history.model import Corrector
    from models.paper.model import PaperNetworks

SHIPPED = Path(__file__).with_name("shipped")
SUFFIX = ".safetensors"

# Stored weights depend on the layers and the scaling. A change to either needs a new name.
_HISTORY, _PAPER = "history-1", "paper-1"


def shipped() -> dict[str, Path]:
    return {path.stem: path for path in sorted(SHIPPED.glob(f"*{SUFFIX}"))}


def find(name: str, folder: Path = Path()) -> Path:
    """A shipped model by its name, or a weights file by its path from `folder`."""
    path = shipped().get(name, folder / Path(name).expanduser())
    if not path.is_file():
        raise ModelError(
            f"there is no model {name!r}: name one of {', '.join(shipped())}, or a {SUFFIX} file"
        )
    return path


def serialise(networks: Corrector | PaperNetworks, made: Mapping[str, object]) -> bytes:
    import safetensors.torch

    from models.history.model import Corrector

    tensors = {name: tensor.contiguous() for name, tensor in networks.state_dict().items()}
    architecture = _HISTORY if isinstance(networks, Corrector) else _PAPER
    return safetensors.torch.save(
        tensors, {"architecture": architecture, "record": json.dumps(made)}
    )


def record(path: Path) -> dict[str, Any]:
    """How the model was made."""
    return dict(json.loads(_metadata(path).get("record", "{}")))


def training_data(path: Path) -> list[dict[str, Any]]:
    """The days and ground that a model has learnt from, those of its ancestors included."""
    made = record(path)
    return [made["data"], *made.get("parent", {}).get("data", [])] if "data" in made else []


def load_networks(path: Path) -> Corrector | PaperNetworks:
    import safetensors.torch

    from models.history.model import Corrector
    from models.paper.model import PaperNetworks

    architecture = _metadata(path).get("architecture")
    if architecture not in (_HISTORY, _PAPER):
        raise ModelError(f"{path} is no model that this version of no2fill knows")
    networks = Corrector() if architecture == _HISTORY else PaperNetworks()
    try:
        networks.load_state_dict(safetensors.torch.load_file(path))
    except RuntimeError as error:
        raise ModelError(f"{path} is not a whole weights file: {error}") from error
    if not all(x.isfinite().all() for x in networks.state_dict().values()):
        raise ModelError(f"{path} holds weights that are not finite")
    return networks


def load(path: Path) -> Model:
    from models.device import on_best_device
    from models.history.model import Corrector, HistoryModel
    from models.paper.model import PaperModel

    networks = load_networks(path)
    if isinstance(networks, Corrector):
        return on_best_device(partial(HistoryModel, networks))
    return on_best_device(partial(PaperModel, networks))


def _metadata(path: Path) -> dict[str, str]:
    import safetensors

    try:
        with safetensors.safe_open(path, "np") as file:
            return dict(file.metadata() or {})
    except safetensors.SafetensorError as error:
        raise ModelError(f"{path} is not a whole weights file: {error}") from error
