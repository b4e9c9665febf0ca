"""Trains a labeller of aerial pictures, and labels pictures of any size with it."""

from collections.abc import Sequence
from itertools import product

import numpy as np
import torch
from torch import nn

from benchmarks.pictures.aerial_networks import Labeller
from benchmarks.pictures.aerial_scenes import UNLABELLED, Part, draw_crops, pixels_of_classes
from benchmarks.pictures.files import Bytes
from benchmarks.pictures.runs import as_input, shares_of_rate
from models.device import best_device

_CROP_PIXELS = 192
_BATCH = 4
_ENCODER_RATE, _DECODER_RATE = 1e-3, 3e-3
_FROZEN = ("conv1", "bn1", "layer1")

_TILE_PIXELS = 1536
_MARGIN_PIXELS = 256


def train_labeller(network: Labeller, parts: Sequence[Part], steps: int, seed: int) -> None:
    device, random = best_device(), np.random.default_rng(seed)
    network.to(device).train()
    # A few crops are too few for batch statistics, so the encoder keeps those that it came with.
    network.encoder.eval()
    for name, parameter in network.encoder.named_parameters():
        parameter.requires_grad_(not name.startswith(_FROZEN))
    groups = [
        {"params": network.encoder.parameters()},
        {"params": [*network.decoder.parameters(), *network.head.parameters()]},
    ]
    optimiser = torch.optim.AdamW(groups, fused=True)
    pixels = pixels_of_classes(parts)[: network.head.out_channels]
    weights = torch.tensor(pixels.clip(1) ** -0.5, dtype=torch.float, device=device)
    for share in shares_of_rate(steps):
        pictures, masks = draw_crops(parts, _BATCH, _CROP_PIXELS, random)
        if (masks == UNLABELLED).all():
            continue
        logits, truth = network(as_input(pictures, device)), torch.tensor(masks, device=device)
        loss = nn.functional.cross_entropy(logits, truth.long(), weights, ignore_index=UNLABELLED)
        optimiser.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(network.parameters(), 1)
        for group, rate in zip(optimiser.param_groups, (_ENCODER_RATE, _DECODER_RATE), strict=True):
            group["lr"] = rate * share
        optimiser.step()
    network.eval()


@torch.inference_mode()
def segment(network: Labeller, picture: Bytes) -> Bytes:
    """A large picture is labelled in overlapping tiles, which bounds the memory."""
    mask, device = np.empty(picture.shape[:2], np.uint8), network.head.weight.device
    for top, left in product(*(range(0, size, _TILE_PIXELS) for size in mask.shape)):
        above, before = min(top, _MARGIN_PIXELS), min(left, _MARGIN_PIXELS)
        reach = _TILE_PIXELS + _MARGIN_PIXELS
        tile = picture[top - above : top + reach, left - before : left + reach]
        # Only a multiple of the encoder's stride keeps coarse and fine layers in register.
        padded = np.pad(tile, [*((0, -size % 8) for size in tile.shape[:2]), (0, 0)], "edge")
        found = network(as_input(padded[None], device))[0].max(0).indices.cpu().numpy()
        inside = mask[top : top + _TILE_PIXELS, left : left + _TILE_PIXELS]
        inside[:] = found[above:, before:][: len(inside), : inside.shape[1]]
    return mask
