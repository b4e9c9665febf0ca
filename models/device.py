"""Chooses the device that computes, and falls back to the CPU when a GPU is out of memory."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import torch

from models.interface import Floats, Measurements, Model

logger = logging.getLogger(__name__)


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def as_tensor(maps: Floats, device: torch.device) -> torch.Tensor:
    return torch.from_numpy(np.ascontiguousarray(maps)).to(device)


def has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def mixed_precision(device: torch.device) -> torch.autocast:
    return torch.autocast(device.type, torch.bfloat16, enabled=has_bfloat16(device))


@contextmanager
def exact_inference() -> Iterator[None]:
    # With TF32, cuDNN's default, a map would depend on its batch by more than 1e12 molecules/cm2.
    with torch.inference_mode(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


def on_best_device(build: Callable[[torch.device], Model]) -> Model:
    device = best_device()
    return build(device) if device.type == "cpu" else WithFallback(build, device)


class WithFallback:
    def __init__(self, build: Callable[[torch.device], Model], device: torch.device) -> None:
        self._build, self._device = build, device
        self._on_cpu = build(torch.device("cpu"))
        self._on_device: Model | None = None
        self.history_days, self.has_best = self._on_cpu.history_days, self._on_cpu.has_best

    def reduce_prior(self, rgb: Floats) -> Floats:
        return self._run(lambda model: model.reduce_prior(rgb))

    def estimate(self, days: Measurements, reduced_prior: Floats | None) -> tuple[Floats, Floats]:
        return self._run(lambda model: model.estimate(days, reduced_prior))

    def _run[Result](self, work: Callable[[Model], Result]) -> Result:
        try:
            self._on_device = self._on_device or self._build(self._device)
            return work(self._on_device)
        except RuntimeError as error:
            # Only torch's allocator raises OutOfMemoryError. CUDA and cuBLAS say it in the message.
            if not any(words in str(error) for words in ("out of memory", "ALLOC_FAILED")):
                raise
        logger.warning("The GPU is out of memory, so this batch is filled on the CPU.")
        return work(self._on_cpu)
