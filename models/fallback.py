"""Fills on the CPU whatever a GPU has no room for, since another program may hold it for days."""

import logging
from collections.abc import Callable

import torch

from models.device import best_device
from models.interface import Floats, Measurements, Model

logger = logging.getLogger(__name__)


def on_best_device(build: Callable[[torch.device], Model]) -> Model:
    device = best_device()
    return build(device) if device.type == "cpu" else WithFallback(build, device)


class WithFallback:
    def __init__(self, build: Callable[[torch.device], Model], device: torch.device) -> None:
        self._build, self._device = build, device
        self._on_cpu = build(torch.device("cpu"))
        self._on_device: Model | None = None
        self.history_days = self._on_cpu.history_days

    def reduce_prior(self, rgb: Floats) -> Floats:
        return self._run(lambda model: model.reduce_prior(rgb))

    def estimate(self, days: Measurements, reduced_prior: Floats | None) -> tuple[Floats, Floats]:
        return self._run(lambda model: model.estimate(days, reduced_prior))

    def _run[Result](self, work: Callable[[Model], Result]) -> Result:
        try:
            self._on_device = self._on_device or self._build(self._device)
            return work(self._on_device)
        except RuntimeError as error:
            # Only torch's own allocator raises OutOfMemoryError; CUDA and cuBLAS just say so.
            if not any(words in str(error) for words in ("out of memory", "ALLOC_FAILED")):
                raise
        logger.warning("The GPU is out of memory, so this batch is filled on the CPU.")
        return work(self._on_cpu)
