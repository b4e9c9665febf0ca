"""Gathers the numbers of a bulletin, and works out which claims their intervals allow."""

import math
from dataclasses import dataclass
from datetime import date
from typing import Any, Self

from scipy import special
from sqlalchemy import Connection, text

from pipeline.analyse.bulletin.baseline import BaselineDays, choose_baseline
from pipeline.analyse.differences import BY_CHANCE, Differences
from pipeline.analyse.episodes import Episode, read_episodes
from pipeline.analyse.means import SIGMAS_95, Anomaly, Averaging, MeanMap, processor_step
from pipeline.analyse.zone_series import ZoneSeries, zone_names
from pipeline.core.periods import Period
from pipeline.home.folder import Home
from pipeline.publish.zones import MOSTLY_ON_GRID


@dataclass(frozen=True)
class ZoneRow:
    """`low` and `high` bound the mean's 95% interval. A value that is not known is NaN."""

    name: str
    no2: float
    low: float
    high: float
    observed_share: float
    share_on_grid: float
    percent: float = math.nan
    low_percent: float = math.nan
    high_percent: float = math.nan
    p_value: float = math.nan
    verdict: str = ""


@dataclass(frozen=True)
class Bulletin:
    period: Period
    averaging: Averaging
    counted: list[date]
    # These are the days in the mean and in its baseline.
    compared: list[date]
    provisional: list[date]
    models: list[str]
    processor_step: str | None
    mean: MeanMap
    baseline: BaselineDays | None
    anomaly: Anomaly | None
    has_zones: bool
    series: ZoneSeries
    # The highest mean comes first.
    rows: list[ZoneRow]
    # This is None if there are too few maps to tell what is usual.
    episodes: list[Episode] | None

    @classmethod
    def read(cls, connection: Connection, home: Home, period: Period, averaging: Averaging) -> Self:
        counted = averaging.check(connection, home, period)
        mapped = set(averaging.days_in(connection, Period(date.min, date.max)))
        series = ZoneSeries.read(connection, period.days, averaging)
        mean = MeanMap.read(connection, home.grid, period.days, averaging)
        anomaly = differences = None
        if baseline := choose_baseline(period, mapped):
            anomaly = Anomaly.of(
                mean, MeanMap.read(connection, home.grid, baseline.days, averaging)
            )
            before = ZoneSeries.read(connection, baseline.days, averaging)
            differences = Differences.between(series, before)
        compared = counted + sorted(mapped.intersection(baseline.days if baseline else ()))
        query = text("select * from no2.days where day between :first and :last order by day")
        held = connection.execute(query, vars(period)).all()
        return cls(
            period,
            averaging,
            counted,
            compared,
            [row.day for row in held if row.provisional],
            list(dict.fromkeys(row.model for row in held if row.day in mapped)),
            processor_step(connection, home, compared),
            mean,
            baseline,
            anomaly,
            bool(zone_names(connection)),
            series,
            _rows(series, differences),
            read_episodes(connection, period, averaging),
        )

    @property
    def ranked(self) -> list[ZoneRow]:
        return [row for row in self.rows if row.share_on_grid >= MOSTLY_ON_GRID]

    @property
    def unranked(self) -> list[ZoneRow]:
        return [row for row in self.rows if row.share_on_grid < MOSTLY_ON_GRID]

    @property
    def leaders(self) -> list[ZoneRow]:
        """Lists the zones that could be the highest, since no other's interval is above theirs."""
        ranked = self.ranked
        floor = max((row.low for row in ranked if not math.isnan(row.low)), default=math.nan)
        return [row for row in ranked if not row.high < floor]

    @property
    def changes_may_be_chance(self) -> bool:
        """Says whether, among so many zones, the changes are both few enough and weak enough."""
        p_values = [row.p_value for row in self.ranked if not math.isnan(row.p_value)]
        changed, judged = sum(each < BY_CHANCE for each in p_values), len(p_values)
        are_few = special.bdtrc(changed - 1, judged, BY_CHANCE) > BY_CHANCE
        return bool(are_few and judged * min(p_values) > BY_CHANCE)


def _rows(series: ZoneSeries, found: Differences | None) -> list[ZoneRow]:
    margin = SIGMAS_95 * series.sigma
    columns: list[Any] = [series.names, series.no2, series.no2 - margin, series.no2 + margin]
    columns += [series.observed_share, series.share_on_grid]
    if found:
        columns += [found.percent, found.low_percent, found.high_percent]
        columns += [found.p_values, found.verdicts]
    rows = [ZoneRow(*values) for values in zip(*columns, strict=True)]
    return sorted(rows, key=lambda row: -row.no2)
