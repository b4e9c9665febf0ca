"""Puts each of the decoders that are compared on one pretrained encoder."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import huggingface_hub.constants
import numpy as np
import timm
import torch
from torch import Tensor, nn

from benchmarks.pictures.files import PictureError
from benchmarks.trunks import Ablation, ScasDecoder, convolution, resized

ENCODER = "timm/resnet18.a1_in1k"

# These are half of the published rates, as the pictures are at half size.
_RATES = (12, 9, 6, 3)
_WIDTHS = (32, 48, 64, 64)
_LONGEST_TIMEOUT_SECONDS = 3600
# The encoder ends at its third stage, which is dilated so that it stays at 1/8.
_LAYERS = {"features_only": True, "out_indices": (0, 1, 2, 3), "output_stride": 8}


class NoDecoder(nn.Module):
    def __init__(self, inputs: Sequence[int]) -> None:
        super().__init__()
        self.width = inputs[-1]

    def forward(self, layers: Sequence[Tensor]) -> Tensor:
        return layers[-1]


class UNetDecoder(nn.Module):
    """After Ronneberger et al.: each level joins an encoder's layer and convolves twice."""

    def __init__(self, inputs: Sequence[int]) -> None:
        super().__init__()
        deeper = (*_WIDTHS[1:-1], inputs[-1])
        self.levels = nn.ModuleList(
            convolution(inputs[x] + deeper[x], _WIDTHS[x], 3)
            + convolution(_WIDTHS[x], _WIDTHS[x], 3)
            for x in reversed(range(len(deeper)))
        )
        self.width = _WIDTHS[0]

    def forward(self, layers: Sequence[Tensor]) -> Tensor:
        fused = layers[-1]
        for level, layer in zip(self.levels, reversed(layers[:-1]), strict=True):
            fused = level(torch.cat([layer, resized(fused, layer)], 1))
        return fused


def _scasnet(**parts: bool) -> Callable[[Sequence[int]], nn.Module]:
    return partial(ScasDecoder, widths=_WIDTHS, rates=_RATES, parts=Ablation(**parts))


DECODERS = {
    "encoder": NoDecoder,
    "parallel": _scasnet(cascade=False, refinement=False, correction=False),
    "cascaded": _scasnet(refinement=False, correction=False),
    "refinement": _scasnet(correction=False),
    "correction": _scasnet(),
    "unet": UNetDecoder,
}


class Labeller(nn.Module):
    """Gives each pixel's logit for each class. The encoder starts untrained."""

    def __init__(self, architecture: str, arm: str, classes: int) -> None:
        super().__init__()
        self.encoder = timm.create_model(architecture, **_LAYERS)
        self.decoder = DECODERS[arm](self.encoder.feature_info.channels())
        self.head = nn.Conv2d(self.decoder.width, classes, 1)
        self.to(memory_format=torch.channels_last)

    def forward(self, pictures: Tensor) -> Tensor:
        return resized(self.head(self.decoder(self.encoder(pictures))), pictures)


def load_encoder(name: str) -> tuple[str, dict[str, np.ndarray]]:
    """Returns the architecture and weights of a ResNet, from a folder or else the model hub."""
    # Mirrors of the hub advise a timeout of years, which overflows in the hub's HTTP client.
    hub = huggingface_hub.constants
    hub.HF_HUB_ETAG_TIMEOUT = min(hub.HF_HUB_ETAG_TIMEOUT, _LONGEST_TIMEOUT_SECONDS)
    source = "local-dir" if Path(name).is_dir() else "hf-hub"
    try:
        encoder = timm.create_model(f"{source}:{name}", pretrained=True, **_LAYERS)
    except (OSError, RuntimeError, TypeError, ValueError) as error:
        raise PictureError(f"the encoder {name} cannot be loaded: {error}") from error
    return encoder.pretrained_cfg["architecture"], {
        name: x.numpy() for name, x in encoder.state_dict().items()
    }
