"""ResNet-18 (He et al. 2016), which judges a tile beside its reduced prior."""

from itertools import pairwise, starmap

import torch
from torch import Tensor, nn
from torch.nn import functional

from models.device import has_bfloat16

_RATE, _MOMENTUM = 0.01, 0.9
_WIDTHS = (64, 64, 64, 128, 128, 256, 256, 512, 512)
_SMALL_MAP_CELLS = 4


class Convolution(nn.Conv2d):
    """Uses one matrix product on a small map, where a CPU is slow to rearrange the kernel."""

    def forward(self, maps: Tensor) -> Tensor:
        size, stride = self.kernel_size[0], self.stride[0]
        if maps.is_cuda or maps.shape[-1] > _SMALL_MAP_CELLS * stride:
            return super().forward(maps)
        padded = functional.pad(maps.permute(0, 2, 3, 1), (0, 0, *[size // 2] * 4))
        cells = torch.arange(padded[0, ..., 0].numel()).view(padded.shape[1:3])
        under = cells.unfold(0, size, stride).unfold(1, size, stride)
        patches = padded.flatten(1, 2).index_select(1, under.flatten())
        kernels = self.weight.permute(0, 2, 3, 1).flatten(1)
        products = functional.linear(patches.view(-1, kernels.shape[1]), kernels)
        return products.view(len(maps), *under.shape[:2], -1).permute(0, 3, 1, 2)


def _normed(inputs: int, outputs: int, kernel: int, stride: int) -> nn.Sequential:
    convolution = Convolution(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs))


class _Block(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.residual = nn.Sequential(
            _normed(inputs, outputs, 3, stride),
            nn.ReLU(inplace=True),
            _normed(outputs, outputs, 3, 1),
        )
        self.shortcut = nn.Identity() if stride == 1 else _normed(inputs, outputs, 1, stride)

    def forward(self, features: Tensor) -> Tensor:
        return torch.relu(self.residual(features) + self.shortcut(features))


def resnet18() -> nn.Module:
    """The network maps a tile and its reduced prior to the logit that the tile is real."""
    return nn.Sequential(
        _normed(2, _WIDTHS[0], 7, 2),
        nn.ReLU(inplace=True),
        nn.MaxPool2d(3, 2, 1),
        *starmap(_Block, pairwise(_WIDTHS)),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(_WIDTHS[-1], 1),
    )


class DiscriminatorOptimiser:
    """Runs SGD on exact weights. The network keeps rounded kernels, to save a cast on each pass."""

    def __init__(self, network: nn.Module) -> None:
        self._used = list(network.parameters())
        self._exact = nn.ParameterList(each.detach() for each in self._used)
        for exact in self._exact:
            exact.grad = torch.empty_like(exact)
        for kernel in (each for each in self._used if each.ndim > 1):
            kernel.data = kernel.data.bfloat16() if has_bfloat16(kernel.device) else kernel.data
        self._sgd = torch.optim.SGD(self._exact.parameters(), _RATE, _MOMENTUM, fused=True)
        self.parts = self._exact, self._sgd

    def step(self, loss: Tensor) -> None:
        for exact, gradient in zip(self._exact, torch.autograd.grad(loss, self._used), strict=True):
            exact.grad.copy_(gradient)
        self._sgd.step()
        for used, exact in zip(self._used, self._exact, strict=True):
            used.data.copy_(exact.data)
