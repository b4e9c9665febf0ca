"""The definition of a kind of model, and the input and the output of its training."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from numpy.typing import NDArray
from torch import nn

from models.interface import Model
from models.training.checkpoint import Checkpoint
from models.training.series import Series


@dataclass(frozen=True)
class TrainingRun:
    """`folder` takes temporary files. `parent` is the network to go on from, if there is one."""

    series: Sequence[Series]
    checkpoint: Checkpoint
    folder: Path
    parent: nn.Module | None = None


@dataclass(frozen=True)
class Trained:
    """`notes` go into the weights' record. Each picture is a list of rows of titled images."""

    network: nn.Module
    notes: Mapping[str, object] = field(default_factory=dict)
    pictures: Mapping[str, Sequence[Mapping[str, NDArray[Any]]]] = field(default_factory=dict)


@dataclass(frozen=True)
class ModelKind:
    name: str
    # Stored weights depend on the layers and the scaling, so a change to either needs a new name.
    architecture: str
    description: str
    new_network: Callable[[], nn.Module]
    as_model: Callable[[Any, torch.device | None], Model]
    # These options of `no2fill train` are specific to this kind.
    options: tuple[str, ...]
    # This takes the options that were given, and whether the instrument's footprints are coarse.
    # It returns a dataclass of settings that has at least `steps`, `hold_out` and `gome2_share`.
    make_recipe: Callable[[Mapping[str, Any], bool], Any]
    train: Callable[[TrainingRun, Any], Trained]
    # This is the recipe for fine-tuning on a home's days, or None if this kind has none.
    fine_tuning: Any = None
