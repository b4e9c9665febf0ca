"""What the history model keeps of the earlier days, carried forward from each day to the next.

The sums equal those that training makes afresh, up to rounding. A day leaves them again after
`HISTORY_DAYS`, so a map does not depend on where its run began. Values are in 1e15 molecules/cm2.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from models.history.outliers import RecentHighs
from models.interface import Floats

HISTORY_DAYS = 90
WEEK_DAYS = 7
# The time scale of the first guess comes first.
MEMORIES_DAYS = (40, 10, 2.5)
WEEKDAY_MEMORY_DAYS = 60

# Earlier days are compared at half resolution, in square blocks of this many pooled cells a side.
POOL_CELLS, BLOCK_SIDE = 2, 8
BLOCK_CELLS = POOL_CELLS * BLOCK_SIDE

_FADING = np.exp(-1 / np.array(MEMORIES_DAYS, np.float32))[:, None, None]
_WEEKDAY_SPAN_DAYS = HISTORY_DAYS - HISTORY_DAYS % WEEK_DAYS


class Inputs[Array](NamedTuple):
    """Holds all that the network needs to fill a day, with the shapes of a batch of one day.

    `totals` to `square_total` make a `Past`, and the next four make an `EarlierDays`.
    """

    no2: Array
    trust: Array
    quality: Array
    reduced_prior: Array
    typical: Array
    totals: Array
    weights: Array
    square_total: Array
    pooled_shares: Array
    pooled_totals: Array
    pooled_squares: Array
    ages_days: Array


class Memory:
    """The sides of `shape` are multiples of `BLOCK_CELLS`. At most `days` days will be added."""

    def __init__(self, shape: tuple[int, ...], days: int, highs: RecentHighs | None = None) -> None:
        self._days, self._day, self._is_empty = days, 0, True
        self._highs = highs
        # The first axis holds totals and weights. The second holds the time scales of a `Past`.
        self._sums = np.zeros((2, len(MEMORIES_DAYS) + 2, *shape), np.float32)
        self._weekdays = np.zeros((WEEK_DAYS, 2, *shape), np.float32)
        # In float32, the square of a peak would leave a trace after its day had gone.
        self._squares = np.zeros(shape)
        blocks = (size // BLOCK_CELLS for size in shape)
        self._pooled = np.zeros((3, 1, *blocks, HISTORY_DAYS, BLOCK_SIDE**2), np.float32)
        self._leaving: dict[int, _KeptDay] = {}

    def add(self, no2: Floats) -> None:
        day, self._day = self._day, self._day + 1
        self._is_empty = self._is_empty and bool(np.isnan(no2).all())
        if self._is_empty:
            return
        trust = self._highs.remember(no2) if self._highs else 1
        if day + _WEEKDAY_SPAN_DAYS < self._days:
            self._leaving[day] = _KeptDay.of(no2, trust)
        value, entering = _weighted(no2, trust)
        fading, weekday = self._sums[:, :-2], self._weekdays[day % WEEK_DAYS]
        fading *= _FADING
        fading += entering[:, None]
        self._sums[:, -2] = entering
        self._squares *= _FADING[0]
        self._squares += value * entering[0]
        weekday *= math.exp(-WEEK_DAYS / WEEKDAY_MEMORY_DAYS)
        weekday += _weekday_weight(WEEK_DAYS) * entering
        self._pooled[..., day % HISTORY_DAYS, None, :] = pooled_sums(*entering[:, None, None])

        if old := self._leaving.get(day - _WEEKDAY_SPAN_DAYS):
            weekday -= _weekday_weight(_WEEKDAY_SPAN_DAYS + WEEK_DAYS) * old.weighted()[1]
        if old := self._leaving.pop(day - HISTORY_DAYS, None):
            value, leaving = old.weighted()
            fading -= _FADING**HISTORY_DAYS * leaving[:, None]
            self._squares -= _FADING[0].astype(np.float64) ** HISTORY_DAYS * (value * leaving[0])

    def trust(self, no2: Floats) -> Floats:
        """Gives the weight of each of today's measurements, and 0 in gaps."""
        _, both = _weighted(no2, self._highs.weigh_today(no2) if self._highs else 1)
        return np.asarray(both[1])

    def past(self) -> tuple[Floats, Floats, Floats]:
        self._sums[:, -1] = self._weekdays[self._day % WEEK_DAYS]
        return self._sums[:1], self._sums[1:], self._squares[None].astype(np.float32)

    def earlier_days(self) -> tuple[Floats, Floats, Floats, Floats]:
        shares, totals, squares = self._pooled
        ages = (self._day - 1 - np.arange(HISTORY_DAYS, dtype=np.float32)) % HISTORY_DAYS + 1
        return shares, totals, squares, ages[None, None]


@dataclass(frozen=True)
class _KeptDay:
    """Holds only the measured cells of a day that has yet to leave the sums."""

    values: Floats
    is_measured_bits: NDArray[np.uint8]
    trust: Floats | float

    @classmethod
    def of(cls, no2: Floats, trust: Floats | float) -> _KeptDay:
        is_measured = ~np.isnan(no2)
        return cls(no2[is_measured], np.packbits(is_measured, 1), trust)

    def weighted(self) -> tuple[Floats, Floats]:
        is_measured = np.unpackbits(self.is_measured_bits, 1).view(bool)
        no2 = np.full(is_measured.shape, np.nan, np.float32)
        no2[is_measured] = self.values
        return _weighted(no2, self.trust)


def _weekday_weight(age_days: int) -> float:
    return math.exp(-(age_days - 1) / WEEKDAY_MEMORY_DAYS)


def _weighted(no2: Floats, trust: Floats | float) -> tuple[Floats, Floats]:
    """Gives the map with 0 in its gaps, and a stack of that times its weight, and the weight."""
    both = np.empty((2, *no2.shape), np.float32)
    # Unlike `where`, these do not branch, and so are quick on scattered gaps.
    np.add(np.fmax(no2, 0), np.fmin(no2, 0), out=both[0])
    np.equal(both[0], no2, out=both[1])
    return both[0], both * trust if isinstance(trust, np.ndarray) else both


def pooled_sums(total: Any, weight: Any) -> tuple[Any, Any, Any]:
    """Gives each pooled cell's measured share, and that times its mean and its mean squared."""
    share, total = in_blocks(weight), in_blocks(total)
    return share, total, total * total / share.clip(min=1e-6)


def in_blocks(maps: Any) -> Any:
    """Pools (places, days, rows, columns) maps, as (places, block rows, columns, days, cells).

    It takes an array or a tensor, whose sides are multiples of `BLOCK_CELLS`.
    """
    places, days, rows, columns = maps.shape
    blocks = rows // BLOCK_CELLS, columns // BLOCK_CELLS
    halved = maps[:, :, ::2] + maps[:, :, 1::2]
    pooled = (halved[..., ::2] + halved[..., 1::2]) / POOL_CELLS**2
    split = pooled.reshape(places, days, blocks[0], BLOCK_SIDE, blocks[1], BLOCK_SIDE)
    ordered = split.swapaxes(3, 4).swapaxes(1, 2).swapaxes(2, 3)
    return ordered.reshape(places, *blocks, days, BLOCK_SIDE**2)
