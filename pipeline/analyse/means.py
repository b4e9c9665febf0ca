"""Mean maps and anomalies over any set of days, as the database defines them."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from typing import Self

import numpy as np
from sqlalchemy import Connection, text

from models.interface import Floats
from pipeline.core import days
from pipeline.core.errors import HomeError
from pipeline.core.grid import Doubles, Grid
from pipeline.core.periods import Period
from pipeline.home.folder import Home
from pipeline.publish.encoding import decode_bands
from pipeline.publish.maps import required_days
from pipeline.read import instruments
from pipeline.stores import catalogue

# This many sigmas on either side of a value hold 95% of normal errors.
SIGMAS_95 = 1.96

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Averaging:
    """These choose what goes into a mean, like the arguments of the same names in SQL."""

    with_provisional: bool = False
    observed_only: bool = False

    def days_in(self, connection: Connection, period: Period) -> list[date]:
        """Lists the days of the period that go into its mean."""
        query = text("""
            select day from no2.days
            where day between :first and :last and (:with_provisional or not provisional)
            order by day
        """)
        return list(connection.scalars(query, vars(period) | vars(self)))

    def check(self, connection: Connection, home: Home, *periods: Period) -> list[date]:
        """Lists the days of the periods' means, and logs what their reader should know."""
        counted = [day for period in periods for day in self._checked_days(connection, period)]
        if step := processor_step(connection, home, counted):
            logger.warning(step)
        return counted

    def _checked_days(self, connection: Connection, period: Period) -> list[date]:
        mapped, counted = required_days(connection, period), self.days_in(connection, period)
        if not counted:
            raise HomeError(
                f"every map of {period} is still provisional; wait, or pass --with-provisional"
            )
        if left_out := {*mapped} - {*counted}:
            logger.info(
                "Provisional days are left out, unless you pass --with-provisional: %s.",
                days.describe(left_out),
            )
        if lacking := period.length - len(mapped):
            logger.info("%d of the %d days of %s have no map.", lacking, period.length, period)
        return counted

    @property
    def in_words(self) -> str:
        """This goes at the end of a title."""
        chosen = ", measured cells only" * self.observed_only
        return chosen + ", provisional days included" * self.with_provisional


@dataclass(frozen=True)
class MeanMap:
    """Holds the bands of `no2.mean_map`, in order."""

    no2: Floats
    sigma: Floats
    days_observed: Floats
    days_mapped: Floats
    days_expected: Floats

    @classmethod
    def read(
        cls, connection: Connection, grid: Grid, expected: Sequence[date], averaging: Averaging
    ) -> Self:
        query = text("""
            select st_asbinary(
                no2.mean_map_of(cast(:days as date[]), :with_provisional, :observed_only))
        """)
        raster = connection.scalar(query, {"days": list(expected)} | vars(averaging))
        return cls(*decode_bands(raster, grid.shape))

    @property
    def observed_share(self) -> Floats:
        return self.days_observed / self.days_expected


@dataclass(frozen=True)
class Anomaly:
    """Holds one mean map less another, the sigma of that difference, and the two maps."""

    no2: Floats
    sigma: Floats
    mean: MeanMap
    baseline: MeanMap

    @classmethod
    def of(cls, mean: MeanMap, baseline: MeanMap, covariance: Doubles | float = 0) -> Self:
        variance = sum(np.square(each.sigma, dtype=float) for each in (mean, baseline))
        sigma = np.sqrt(np.maximum(variance - 2 * covariance, 0)).astype(np.float32)
        return cls(mean.no2 - baseline.no2, sigma, mean, baseline)

    @classmethod
    def between(
        cls,
        connection: Connection,
        home: Home,
        periods: tuple[Period, Period],
        averaging: Averaging,
    ) -> Self:
        """The errors of the two means are taken as independent, except on days that both hold."""

        def read(days_of: Period) -> MeanMap:
            return MeanMap.read(connection, home.grid, days_of.days, averaging)

        def count(mean: MeanMap) -> Floats:
            return mean.days_observed if averaging.observed_only else mean.days_mapped

        period, against = periods
        averaging.check(connection, home, *periods)
        mean, baseline = read(period), read(against)
        if not period.overlaps(against):
            return cls.of(mean, baseline)
        both = read(Period(max(period.first, against.first), min(period.last, against.last)))
        share = count(both) ** 2 / (count(mean) * count(baseline)).clip(1)
        covariance = np.where(share > 0, share * np.square(both.sigma, dtype=float), 0)
        return cls.of(mean, baseline, covariance)


def processor_step(connection: Connection, home: Home, chosen: Sequence[date]) -> str | None:
    """Gives a warning if these days come from processor versions whose values may differ."""
    versions = catalogue.processor_days(connection, chosen)
    described = instruments.describe_processors(home.record.instrument_name, versions)
    return described.get(instruments.PROCESSOR_STEP)
