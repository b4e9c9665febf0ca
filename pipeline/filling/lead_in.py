"""Reads each day once, however many later ones look back on it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import date

from models.interface import Measurements
from pipeline import days


@dataclass
class SlidingReader:
    """Holds the days of its last read. It must be told of any change to its source."""

    source: Callable[[date, date], Measurements]
    _held: dict[date, Measurements] = field(default_factory=dict)

    def __call__(self, first: date, last: date) -> Measurements:
        wanted = days.between(first, last)
        self._held = {day: self._held[day] for day in wanted if day in self._held}
        for run in days.runs({*wanted} - {*self._held}):
            read = self.source(run[0], run[-1])
            self._held |= {day: read[index] for index, day in enumerate(run)}
        return Measurements.stack([self._held[day] for day in wanted])

    def hold(self, measured: Mapping[date, Measurements]) -> None:
        """Days that were just written to the source."""
        self._held |= measured
