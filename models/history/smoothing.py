"""Gaussian smoothing of maps with gaps."""

import math
from functools import lru_cache

import torch
from torch import Tensor

# Smaller weights would bring denormal numbers, which a CPU is very slow on.
_LEAST_WEIGHT = 1e-4


def blur(maps: Tensor, cells: float, across_cells: float | None = None) -> Tensor:
    """Over the last two axes, with zeros beyond the edges. Its cost is the same at any width."""
    rows, columns = maps.shape[-2:]
    down = _gaussians(rows, cells, maps.device)
    return down @ maps @ _gaussians(columns, across_cells or cells, maps.device)


def local_mean(
    total: Tensor, weight: Tensor, cells: float, fallback: Tensor | float, pull: Tensor | float
) -> Tensor:
    """The weighted mean around each cell, in which `fallback` counts with the weight `pull`."""
    return (blur(total, cells) + pull * fallback) / (blur(weight, cells) + pull)


def map_mean(total: Tensor, weight: Tensor) -> Tensor:
    return total.sum((-2, -1), keepdim=True) / weight.sum((-2, -1), keepdim=True).clamp(min=1e-6)


@lru_cache(maxsize=64)
def _gaussians(size: int, cells: float, device: torch.device) -> Tensor:
    # Training could not use a tensor that was first made while filling.
    with torch.inference_mode(False):
        places = torch.arange(size, device=device)
        weights = torch.exp(-0.5 * ((places[:, None] - places) / cells) ** 2)
        return weights * (weights >= _LEAST_WEIGHT) / (cells * math.sqrt(2 * math.pi))
