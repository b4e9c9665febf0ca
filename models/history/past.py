"""What earlier days measured in each cell, summed over several time scales."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

HISTORY_DAYS = 90

# The time scale of the first guess comes first.
_MEMORIES_DAYS = (40, 10, 2.5)
_WEEKDAY_MEMORY_DAYS = 60
_WEEK_DAYS = 7


@dataclass(frozen=True)
class Past:
    """`total` and `weight` are (days, time scales, rows, columns).

    After the fading memories come yesterday alone, and the same weekday. `square_total` is for the
    longest memory only.
    """

    total: Tensor
    weight: Tensor
    square_total: Tensor

    @classmethod
    def of(cls, maps: Tensor, ages_days: Tensor) -> Self:
        """`ages_days[d, m]` is how long before day d map m was measured; below 1, it is unused."""
        waited = (ages_days - 1).clamp(min=0)
        same_weekday = torch.exp(-waited / _WEEKDAY_MEMORY_DAYS) * (ages_days % _WEEK_DAYS == 0)
        fading = [torch.exp(-waited / memory) for memory in _MEMORIES_DAYS]
        in_window = (ages_days > 0) & (ages_days <= HISTORY_DAYS)
        weights = torch.stack([*fading, waited == 0, same_weekday], 1) * in_window[:, None]
        known = maps.nan_to_num(0.0)
        return cls(
            torch.tensordot(weights, known, 1),
            torch.tensordot(weights, (~maps.isnan()).float(), 1),
            torch.tensordot(weights[:, 0], known.square_(), 1),
        )

    def __getitem__(self, days: slice) -> Self:
        return type(self)(self.total[days], self.weight[days], self.square_total[days])
