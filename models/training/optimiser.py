"""Muon for the wide convolutions, which it trains several times sooner; AdamW for the rest."""

import torch
from torch import nn

_MUON_RATE = 0.01
_ADAM_RATE = 2e-3
_WEIGHT_DECAY = 0.05
_LEAST_CHANNELS = 8


class CompletorOptimiser:
    def __init__(self, networks: nn.Module) -> None:
        self._named = list(networks.named_parameters())
        self._kernels = [x for _, x in self._named if _is_wide_kernel(x)]
        # Muon takes only matrices. These views share the kernels' memory.
        self._matrices = [x.detach().view(len(x), -1) for x in self._kernels]
        others = [x for _, x in self._named if not _is_wide_kernel(x)]
        self.parts = (
            torch.optim.Muon(
                self._matrices, weight_decay=_WEIGHT_DECAY, adjust_lr_fn="match_rms_adamw"
            ),
            torch.optim.AdamW(others, weight_decay=_WEIGHT_DECAY, fused=True),
        )

    def step(self, loss: torch.Tensor, share_of_rate: float) -> None:
        for _, parameter in self._named:
            parameter.grad = None
        torch.autograd.backward(loss, inputs=[x for _, x in self._named])
        # Apart, so that the error head's loss does not shrink the other layers' steps.
        for of_head in (True, False):
            group = [x for name, x in self._named if ("error_head" in name) == of_head]
            nn.utils.clip_grad_norm_(group, 1.0)
        for matrix, kernel in zip(self._matrices, self._kernels, strict=True):
            matrix.grad = None if kernel.grad is None else kernel.grad.flatten(1)
        for part, rate in zip(self.parts, (_MUON_RATE, _ADAM_RATE), strict=True):
            part.param_groups[0]["lr"] = rate * share_of_rate
            part.step()


def _is_wide_kernel(parameter: nn.Parameter) -> bool:
    return parameter.ndim > 1 and min(parameter.shape[:2]) >= _LEAST_CHANNELS
