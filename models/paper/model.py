"""The paper's networks behind the `Model` interface."""

from collections import defaultdict
from collections.abc import Iterator
from copy import deepcopy

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from models.device import as_tensor, best_device, exact_inference
from models.interface import PRIOR_ZOOM, UNIT_MOLECULES_CM2, Floats, Measurements
from models.paper.networks import (
    COMPLETOR_REACH_CELLS,
    NO_PRIOR,
    REDUCER_REACH_CELLS,
    STRIDE_CELLS,
    PaperNetworks,
)
from models.paper.scaling import scale
from models.windows import Window, damaged_windows

# On a CPU, larger batches fall out of the cache and run slower.
_BATCH_CELLS = {"cpu": 2**18, "cuda": 2**21}


class PaperModel:
    history_days = 0

    def __init__(self, networks: PaperNetworks, device: torch.device | None = None) -> None:
        self.device = device or best_device()
        self.networks = deepcopy(networks)
        self.networks.fold_batch_norms()
        self.networks.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def reduce_prior(self, rgb: Floats) -> Floats:
        reduced = np.empty((rgb.shape[1] // PRIOR_ZOOM, rgb.shape[2] // PRIOR_ZOOM), np.float32)
        for window in damaged_windows(np.ones(reduced.shape, bool), REDUCER_REACH_CELLS):
            rows, columns = (
                slice(cells.start * PRIOR_ZOOM, cells.stop * PRIOR_ZOOM)
                for cells in window.with_margin
            )
            with exact_inference():
                part = self.networks.reduce(as_tensor(rgb[None, :, rows, columns], self.device))
            reduced[window.core] = part[0, 0][window.core_inside].cpu().numpy()
        return reduced

    def estimate(self, days: Measurements, reduced_prior: Floats | None) -> tuple[Floats, Floats]:
        rows, columns = days.no2.shape[1:]
        padding = (0, -columns % STRIDE_CELLS, 0, -rows % STRIDE_CELLS)
        if reduced_prior is None:
            reduced_prior = np.full((rows, columns), NO_PRIOR, np.float32)
        with exact_inference():
            scaled = scale(as_tensor(days.no2[:, None], self.device) / UNIT_MOLECULES_CM2)
            inputs = scaled.network_input(as_tensor(reduced_prior, self.device))
            outputs = self._run_where_damaged(functional.pad(inputs, padding))
            value, sigma = (
                (each[:, 0] * UNIT_MOLECULES_CM2).cpu().numpy()
                for each in scaled.restore(*outputs[..., :rows, :columns].chunk(2, 1))
            )
        return value, sigma

    def _run_where_damaged(self, inputs: Tensor) -> Tensor:
        outputs = inputs.new_zeros(len(inputs), 2, *inputs.shape[2:])
        for batch in self._batches(inputs[:, 1] > 0):
            crops = torch.stack([inputs[day, :, *window.with_margin] for day, window in batch])
            results = torch.cat(self.networks.completor(crops), 1)
            for (day, window), result in zip(batch, results, strict=True):
                outputs[day, :, *window.core] = result[:, *window.core_inside]
        return outputs

    def _batches(self, gaps: Tensor) -> Iterator[list[tuple[int, Window]]]:
        by_shape = defaultdict(list)
        for day, day_gaps in enumerate(gaps.cpu().numpy()):
            if not day_gaps.all():
                for window in damaged_windows(day_gaps, COMPLETOR_REACH_CELLS):
                    by_shape[window.shape].append((day, window))
        for (rows, columns), windows in by_shape.items():
            size = max(_BATCH_CELLS[self.device.type] // (rows * columns), 1)
            yield from (windows[start : start + size] for start in range(0, len(windows), size))
