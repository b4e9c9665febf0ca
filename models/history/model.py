"""How the history model fills a run of days. It needs no torch, unless the network runs in it."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from models import PRIOR_ZOOM, UNIT_MOLECULES_CM2
from models.history.memory import BLOCK_CELLS, HISTORY_DAYS, Inputs, Memory
from models.history.outliers import COMPARED_DAYS, RecentHighs
from models.interface import Floats, Measurements, Stream, Typical

PRIOR_CHANNELS = 4

# Beyond this, no cell moves a map by more than rounding does.
_MARGIN_CELLS = 144
# Noise takes a mean of measurements a little under zero, and no further.
_LOWEST_FILL_MOLECULES_CM2 = -1e15

# This gives a day's value and sigma, stacked.
type Predict = Callable[[Inputs[Floats]], Floats]


def reduce_prior(rgb: Floats) -> Floats:
    """Gives each cell's colour and texture, standardised over the picture, and 0 where unknown."""
    cells = rgb.reshape(len(rgb), -1, PRIOR_ZOOM, rgb.shape[2] // PRIOR_ZOOM, PRIOR_ZOOM)
    texture = np.sqrt(np.mean([band.var((1, 3)) for band in cells], 0, keepdims=True))
    reduced = np.ma.masked_invalid(np.concatenate([cells.mean((2, 4)), texture]))
    reduced -= reduced.mean((1, 2), keepdims=True)
    standard = reduced / (reduced.std((1, 2), keepdims=True) + 0.01)
    return np.asarray(standard.filled(0).clip(-3, 3), np.float32)


class HistoryModel:
    def __init__(self, predict: Predict, weights: Mapping[str, Any]) -> None:
        self.predict = predict
        self.is_robust, self.has_best = bool(weights["is_robust"]), bool(weights["has_best"])
        self.history_days = HISTORY_DAYS + COMPARED_DAYS * self.is_robust
        self.margin_cells = _MARGIN_CELLS if weights["is_local"] else None

    def reduce_prior(self, rgb: Floats) -> Floats:
        return reduce_prior(rgb)

    def start(self, shape: tuple[int, ...], days: int, reduced_prior: Floats | None) -> Stream:
        return _HistoryStream(self, shape, days, reduced_prior)


class _HistoryStream:
    """Maps are widened to whole blocks, with cells that are never measured."""

    def __init__(
        self, model: HistoryModel, shape: tuple[int, ...], days: int, reduced_prior: Floats | None
    ) -> None:
        self._model, self._inside = model, np.s_[..., : shape[0], : shape[1]]
        self._shape = tuple(size + -size % BLOCK_CELLS for size in shape)
        highs = RecentHighs(self._shape, model.margin_cells is not None)
        self._memory = Memory(self._shape, days, highs if model.is_robust else None)
        self._prior = np.zeros((1, PRIOR_CHANNELS, *self._shape), np.float32)
        if reduced_prior is not None:
            self._prior[self._inside] = reduced_prior

    def remember(self, no2: Floats) -> None:
        self._memory.add(self._widened(no2))

    def estimate(self, today: Measurements, typical: Typical) -> tuple[Floats, Floats]:
        no2, memory = self._widened(today.no2), self._memory
        quality = np.stack([self._widened(today.sigma), self._widened(today.weight, 1)])
        usual = np.array([typical.level, typical.spread], np.float32) / UNIT_MOLECULES_CM2
        today_inputs = no2[None], memory.trust(no2)[None], quality[None], self._prior, usual
        inputs = Inputs(*today_inputs, *memory.past(), *memory.earlier_days())
        # Older weights were given no wider map, and would fill its edges differently.
        if self._model.margin_cells is None:
            inputs = Inputs(*(x[self._inside] if x.shape[-2:] == no2.shape else x for x in inputs))
        value, sigma = self._model.predict(inputs)[self._inside] * UNIT_MOLECULES_CM2
        if self._model.is_robust:
            np.maximum(value, _LOWEST_FILL_MOLECULES_CM2, out=value)
        return value, sigma

    def _widened(self, layer: Floats, unit: float = UNIT_MOLECULES_CM2) -> Floats:
        widened = np.full(self._shape, np.nan, np.float32)
        np.divide(layer, unit, out=widened[self._inside])
        return widened
