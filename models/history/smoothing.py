"""Gaussian smoothing of maps with gaps."""

import math
from functools import lru_cache

import torch
from torch import Tensor

# Smaller weights would bring denormal numbers, which a CPU is very slow on.
_LEAST_WEIGHT = 1e-4
_BLOCK_CELLS = 64


def blur(maps: Tensor, cells: float, across_cells: float | None = None) -> Tensor:
    """Over the last two axes, with zeros beyond the edges."""
    return _blur_along(_blur_along(maps, -2, cells), -1, across_cells or cells)


def local_mean(
    total: Tensor, weight: Tensor, cells: float, fallback: Tensor | float, pull: Tensor | float
) -> Tensor:
    """The weighted mean around each cell, in which `fallback` counts with the weight `pull`."""
    return (blur(total, cells) + pull * fallback) / (blur(weight, cells) + pull)


def map_mean(total: Tensor, weight: Tensor) -> Tensor:
    return total.sum((-2, -1), keepdim=True) / weight.sum((-2, -1), keepdim=True).clamp(min=1e-6)


def _blur_along(maps: Tensor, axis: int, cells: float) -> Tensor:
    """A product with a matrix is far quicker than a wide convolution, while the matrix is small."""
    size, reach = maps.shape[axis], math.ceil(cells * math.sqrt(-2 * math.log(_LEAST_WEIGHT)))
    blocks = []
    for start in range(0, size, _BLOCK_CELLS):
        stop = min(start + _BLOCK_CELLS, size)
        first, last = max(start - reach, 0), min(stop + reach, size)
        part = maps.narrow(axis, first, last - first)
        weights = _gaussians(last - first, cells, maps.device)[start - first : stop - first]
        blocks.append(part @ weights.T if axis == -1 else weights @ part)
    return torch.cat(blocks, axis) if blocks[1:] else blocks[0]


@lru_cache(maxsize=64)
def _gaussians(size: int, cells: float, device: torch.device) -> Tensor:
    # Training could not use a tensor that was first made while filling.
    with torch.inference_mode(False):
        places = torch.arange(size, device=device)
        weights = torch.exp(-0.5 * ((places[:, None] - places) / cells) ** 2)
        return weights * (weights >= _LEAST_WEIGHT) / (cells * math.sqrt(2 * math.pi))
