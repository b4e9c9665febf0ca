"""Finds runs of days that are unusually high for their zone and their time of year."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import ndimage
from sqlalchemy import Connection

from pipeline.analyse.means import SIGMAS_95, Averaging
from pipeline.analyse.zone_series import MEASURED_SHARE, ZoneSeries
from pipeline.core import days
from pipeline.core.periods import Period

# A day is judged against this many days on either side of it.
NEARBY_DAYS = 45
SHORTEST_DAYS = 2
_FEWEST_NEARBY_DAYS = 20
# Tukey's fence lies this many interquartile ranges above the upper quartile.
_FENCE = 1.5


@dataclass(frozen=True)
class Episode:
    zone: str
    period: Period
    no2: float
    # This is the median of the nearby days.
    usual_no2: float
    observed_share: float

    @property
    def is_measured(self) -> bool:
        return self.observed_share >= MEASURED_SHARE


def read_episodes(
    connection: Connection, period: Period, averaging: Averaging
) -> list[Episode] | None:
    """Gives the episodes that reach into the period, or None if too few days lie around it."""
    margin = NEARBY_DAYS * days.ONE_DAY
    around = days.between(period.first - margin, period.last + margin)
    series = ZoneSeries.read(connection, around, averaging)
    if np.isfinite(series.daily.no2).any(1).sum() < _FEWEST_NEARBY_DAYS:
        return None
    return [each for each in find_episodes(series) if each.period.overlaps(period)]


def find_episodes(series: ZoneSeries) -> list[Episode]:
    """The days must be consecutive. Episodes come in the order of their excess, largest first."""
    daily, found = series.daily, []
    nearby = pd.DataFrame(daily.no2).rolling(2 * NEARBY_DAYS + 1, _FEWEST_NEARBY_DAYS, center=True)
    lower, usual, upper = (nearby.quantile(each).to_numpy() for each in (0.25, 0.5, 0.75))
    is_high = daily.no2 > upper + _FENCE * (upper - lower)
    along_days = [[0, 1, 0]] * 3
    for run in ndimage.find_objects(ndimage.label(is_high, along_days)[0]):
        no2, usual_no2, sigma, share = (
            float(each[run].mean())
            for each in (daily.no2, usual, daily.sigma, daily.observed_share)
        )
        when, zone = series.days[run[0]], series.names[run[1].start]
        # The days' errors may all be the same, so the run is granted no smaller one.
        if len(when) >= SHORTEST_DAYS and no2 - usual_no2 > SIGMAS_95 * np.nan_to_num(sigma):
            found.append(Episode(zone, Period(when[0], when[-1]), no2, usual_no2, share))
    return sorted(found, key=lambda each: each.usual_no2 - each.no2)
