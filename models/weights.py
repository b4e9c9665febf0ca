"""Models as safetensors files, each carrying the record of how it was made."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from models.errors import ModelError
from models.interface import Model

if TYPE_CHECKING:
    from models.paper.networks import PaperNetworks

SHIPPED = Path(__file__).with_name("shipped")
SUFFIX = ".safetensors"

# Stored weights depend on the layers and the scaling. A change to either needs a new name.
_PAPER = "paper-1"


def find(name: str, folder: Path = Path()) -> Path:
    """A shipped model by its name, or a weights file by its path from `folder`."""
    shipped = {path.stem: path for path in sorted(SHIPPED.glob(f"*{SUFFIX}"))}
    path = shipped.get(name, folder / Path(name).expanduser())
    if not path.is_file():
        raise ModelError(
            f"there is no model {name!r}: name one of {', '.join(shipped)}, or a {SUFFIX} file"
        )
    return path


def serialise(networks: "PaperNetworks", record: Mapping[str, object]) -> bytes:
    import safetensors.torch

    tensors = {name: tensor.contiguous() for name, tensor in networks.state_dict().items()}
    return safetensors.torch.save(tensors, {"architecture": _PAPER, "record": json.dumps(record)})


def training_data(path: Path) -> dict[str, Any]:
    """Which days and ground a model that `load` accepts has learnt from."""
    import safetensors

    with safetensors.safe_open(path, "np") as file:
        return dict(json.loads(file.metadata().get("record", "{}")).get("data", {}))


def load(path: Path) -> Model:
    import safetensors.torch

    from models.paper.model import PaperModel
    from models.paper.networks import PaperNetworks

    try:
        with safetensors.safe_open(path, "pt") as file:
            architecture = (file.metadata() or {}).get("architecture")
        if architecture != _PAPER:
            raise ModelError(f"{path} is no model that this version of no2fill knows")
        networks = PaperNetworks()
        networks.load_state_dict(safetensors.torch.load_file(path))
    except (safetensors.SafetensorError, RuntimeError) as error:
        raise ModelError(f"{path} is not a whole weights file: {error}") from error
    return PaperModel(networks)
