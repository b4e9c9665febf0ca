"""The history model behind the `Model` interface."""

from collections.abc import Iterator
from copy import deepcopy

import numpy as np
import torch

from models.device import as_tensor, best_device, exact_inference
from models.history.features import Features
from models.history.network import Corrector, reduce_prior
from models.history.past import HISTORY_DAYS, Past
from models.interface import UNIT_MOLECULES_CM2, Floats, Measurements
from models.windows import damaged_windows

# The network's reach, rounded up to its stride.
_MARGIN_CELLS = 64
# On a CPU, larger batches fall out of the cache and run slower.
_BATCH_CELLS = {"cpu": 2**17, "cuda": 2**21}


class HistoryModel:
    history_days = HISTORY_DAYS

    def __init__(self, network: Corrector, device: torch.device | None = None) -> None:
        self.device = device or best_device()
        self.network = deepcopy(network).to(self.device).eval()

    def reduce_prior(self, rgb: Floats) -> Floats:
        return reduce_prior(torch.from_numpy(rgb)).numpy()

    def estimate(self, days: Measurements, reduced_prior: Floats | None) -> tuple[Floats, Floats]:
        results = np.empty((2, *days.no2[HISTORY_DAYS:].shape), np.float32)
        everywhere = list(damaged_windows(np.ones(days.no2.shape[1:], bool), _MARGIN_CELLS))
        with exact_inference():
            prior = None if reduced_prior is None else as_tensor(reduced_prior, self.device)[None]
            for batch, features in self._features(days.no2):
                for window in everywhere:
                    box = window.with_margin
                    seen = features.within(box), None if prior is None else prior[..., *box]
                    core = torch.stack(self.network(*seen))[..., *window.core_inside]
                    results[:, batch, *window.core] = (core * UNIT_MOLECULES_CM2).cpu().numpy()
        return results[0], results[1]

    def _features(self, no2: Floats) -> Iterator[tuple[slice, Features]]:
        """Of whole maps, since a cell that is far from any measurement falls back on them all."""
        maps = as_tensor(no2, self.device) / UNIT_MOLECULES_CM2
        numbers = torch.arange(len(maps), device=self.device)
        past, own = Past.of(maps, numbers[HISTORY_DAYS:, None] - numbers), maps[HISTORY_DAYS:]
        size = max(_BATCH_CELLS[self.device.type] // own[0].numel(), 1)
        for batch in (slice(start, start + size) for start in range(0, len(own), size)):
            yield batch, Features.of(own[batch], past[batch])
