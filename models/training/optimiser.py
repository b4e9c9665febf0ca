"""Muon for the wide convolutions, which it trains several times sooner; AdamW for the rest."""

import math
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from models.device import has_bfloat16

_WEIGHT_DECAY = 0.05
_LEAST_CHANNELS = 8


@dataclass(frozen=True)
class Rates:
    muon: float
    adam: float
    muon_momentum: float


def cosine_share(done: int, steps: int, warm_up_steps: float) -> float:
    """Gives the share of the learning rate, which warms up and then falls along a cosine."""
    return min((done + 1) / warm_up_steps, 1.0) * (1 + math.cos(math.pi * done / steps)) / 2


class CompletorOptimiser:
    def __init__(self, networks: nn.Module, rates: Rates) -> None:
        self._rates = rates.muon, rates.adam
        self._named = list(networks.named_parameters())
        self._kernels = [x for name, x in self._named if _is_wide_kernel(name, x)]
        # Muon takes only matrices. These views share the kernels' memory.
        self._matrices = [_in_memory_order(x.detach(), x).view(len(x), -1) for x in self._kernels]
        others = [x for name, x in self._named if not _is_wide_kernel(name, x)]
        self.parts = (
            torch.optim.Muon(
                self._matrices,
                weight_decay=_WEIGHT_DECAY,
                momentum=rates.muon_momentum,
                adjust_lr_fn="match_rms_adamw",
            ),
            torch.optim.AdamW(others, weight_decay=_WEIGHT_DECAY, fused=True),
        )

    def step(self, loss: torch.Tensor, share_of_rate: float) -> None:
        for _, parameter in self._named:
            parameter.grad = None
        torch.autograd.backward(loss, inputs=[x for _, x in self._named])
        # The error head is clipped separately, so that it cannot shrink the other layers' steps.
        for of_head in (True, False):
            group = [x for name, x in self._named if ("error_head" in name) == of_head]
            nn.utils.clip_grad_norm_(group, 1.0)
        for matrix, kernel in zip(self._matrices, self._kernels, strict=True):
            matrix.grad = (
                None if kernel.grad is None else _in_memory_order(kernel.grad, kernel).flatten(1)
            )
        for part, rate in zip(self.parts, self._rates, strict=True):
            part.param_groups[0]["lr"] = rate * share_of_rate
            with nullcontext() if has_bfloat16(loss.device) else _InFloat32():
                part.step()


class _InFloat32(TorchFunctionMode):
    """Muon asks for bfloat16, which is many times slower on a processor that has to emulate it."""

    def __torch_function__(
        self, function: Any, _: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if kwargs and kwargs.get("dtype") is torch.bfloat16:
            kwargs = kwargs | {"dtype": torch.float32}
        return function(*args, **(kwargs or {}))


def _is_wide_kernel(name: str, parameter: nn.Parameter) -> bool:
    is_wide = parameter.ndim > 1 and min(parameter.shape[:2]) >= _LEAST_CHANNELS
    return is_wide and not name.startswith("head.")


def _in_memory_order(values: torch.Tensor, kernel: nn.Parameter) -> torch.Tensor:
    return values if kernel.is_contiguous() else values.permute(0, 2, 3, 1)
