"""The history model behind the `Model` interface."""

from collections.abc import Iterator
from copy import deepcopy

import numpy as np
import torch
from torch import Tensor

from models.device import best_device, exact_inference
from models.history.features import Features
from models.history.network import Corrector, reduce_prior
from models.history.past import HISTORY_DAYS, Past
from models.interface import UNIT_MOLECULES_CM2, Floats, Measurements
from models.windows import Window, damaged_windows

_MARGIN_CELLS = 96
# On a CPU, larger batches fall out of the cache and run slower.
_BATCH_CELLS = {"cpu": 2**16, "cuda": 2**21}


class HistoryModel:
    history_days = HISTORY_DAYS

    def __init__(self, network: Corrector, device: torch.device | None = None) -> None:
        self.device = device or best_device()
        self.network = deepcopy(network).to(self.device).eval()

    def reduce_prior(self, rgb: Floats) -> Floats:
        return reduce_prior(torch.from_numpy(rgb)).numpy()

    def estimate(self, days: Measurements, reduced_prior: Floats | None) -> tuple[Floats, Floats]:
        results = np.zeros((2, *days.no2[HISTORY_DAYS:].shape), np.float32)
        # The same windows on every day, so that no map depends on the others of its batch.
        for window in damaged_windows(np.ones(days.no2.shape[1:], bool), _MARGIN_CELLS):
            with exact_inference():
                for batch, outputs in self._run(days.no2, reduced_prior, window):
                    core = outputs[:, :, *window.core_inside] * UNIT_MOLECULES_CM2
                    results[:, batch, *window.core] = core.cpu().numpy()
        return results[0], results[1]

    def _run(
        self, no2: Floats, reduced_prior: Floats | None, window: Window
    ) -> Iterator[tuple[slice, Tensor]]:
        maps = self._crop(no2, window) / UNIT_MOLECULES_CM2
        prior = None if reduced_prior is None else self._crop(reduced_prior, window)[None]
        numbers = torch.arange(len(maps), device=self.device)
        past, own = Past.of(maps, numbers[HISTORY_DAYS:, None] - numbers), maps[HISTORY_DAYS:]
        size = max(_BATCH_CELLS[self.device.type] // own[0].numel(), 1)
        for batch in (slice(start, start + size) for start in range(0, len(own), size)):
            yield batch, torch.stack(self.network(Features.of(own[batch], past[batch]), prior))

    def _crop(self, maps: Floats, window: Window) -> Tensor:
        return torch.from_numpy(np.ascontiguousarray(maps[:, *window.with_margin])).to(self.device)
