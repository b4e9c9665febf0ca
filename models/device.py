"""Chooses the device that computes, and falls back to the CPU when a GPU is out of memory."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from copy import deepcopy
from threading import Lock

import numpy as np
import torch
from torch import Tensor, nn

from models.interface import Floats

logger = logging.getLogger(__name__)

_CPU = torch.device("cpu")
_ONE_ON_THE_GPU = Lock()


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def as_tensor(maps: Floats, device: torch.device) -> Tensor:
    return torch.from_numpy(np.ascontiguousarray(maps)).to(device)


def has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def mixed_precision(device: torch.device) -> torch.autocast:
    return torch.autocast(device.type, torch.bfloat16, enabled=has_bfloat16(device))


class OnDevice[Network: nn.Module]:
    """Holds a copy of a network for filling, by default on the best device."""

    def __init__(self, network: Network, device: torch.device | None = None) -> None:
        self.device = device or best_device()
        self._copies = {_CPU: deepcopy(network).cpu().eval()}

    def run(self, work: Callable[[Network, torch.device], Tensor]) -> Floats:
        try:
            return self._run_on(self.device, work)
        except RuntimeError as error:
            # Only torch's allocator raises OutOfMemoryError. CUDA and cuBLAS say it in the message.
            is_full = any(words in str(error) for words in ("out of memory", "ALLOC_FAILED"))
            if self.device == _CPU or not is_full:
                raise
        logger.warning("The GPU is out of memory, so this day is filled on the CPU.")
        return self._run_on(_CPU, work)

    def _run_on(
        self, device: torch.device, work: Callable[[Network, torch.device], Tensor]
    ) -> Floats:
        if device not in self._copies:
            self._copies[device] = deepcopy(self._copies[_CPU]).to(device)
        with torch.inference_mode(), nullcontext() if device == _CPU else _without_tf32():
            return work(self._copies[device], device).cpu().numpy()


@contextmanager
def _without_tf32() -> Iterator[None]:
    """With TF32, cuDNN's default, a map would depend on its tile by more than rounding may."""
    # The setting is the whole process's, so one thread could switch it back under another.
    with _ONE_ON_THE_GPU, torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield
