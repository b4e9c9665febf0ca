"""Compares two periods, or weekends with weekdays, and writes the result as a table or as CSV."""

import csv
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Self, TextIO

import numpy as np
from sqlalchemy import Connection

from models import UNIT_MOLECULES_CM2
from pipeline.analyse.differences import BY_CHANCE, NOT_SIGNIFICANT, TOO_FEW_DAYS, Differences
from pipeline.analyse.means import Averaging
from pipeline.analyse.zone_series import ZoneSeries
from pipeline.core.errors import HomeError
from pipeline.core.periods import WEEKDAYS, Period
from pipeline.core.text import aligned, as_percent, as_spreadsheet_text, signed_percent
from pipeline.home.folder import Home

_FEWEST_ZONES_FOR_CHANCE = 5


@dataclass(frozen=True)
class Comparison:
    title: str
    # These head the columns of the two means.
    labels: tuple[str, str]
    differences: Differences
    cautions: list[str]

    @classmethod
    def of_periods(
        cls,
        connection: Connection,
        home: Home,
        periods: tuple[Period, Period],
        averaging: Averaging,
    ) -> Self:
        period, against = periods
        averaging.check(connection, home, *periods)
        mean, baseline = (ZoneSeries.read(connection, each.days, averaging) for each in periods)
        return cls(
            f"{period.in_words} against {against.in_words}{_source(home, averaging)}",
            ("MEAN", "AGAINST"),
            Differences.between(mean, baseline),
            ["Weather and the seasons are not removed, so this need not be a change in emissions."],
        )

    @classmethod
    def of_weekends(
        cls,
        connection: Connection,
        home: Home,
        period: Period,
        weekend: Collection[int],
        averaging: Averaging,
    ) -> Self:
        """`weekend` counts its days from 0 for Monday."""
        counted = {day.weekday() in weekend for day in averaging.check(connection, home, period)}
        if len(counted) == 1:
            raise HomeError(f"{period} needs a map both of a weekend's day and of a weekday")
        sides = ([x for x in period.days if (x.weekday() in weekend) == is_in] for is_in in (1, 0))
        mean, baseline = (ZoneSeries.read(connection, each, averaging) for each in sides)
        named = " and ".join(WEEKDAYS[each] for each in weekend)
        circular = (
            "The fill expects a weekly cycle, so filled days partly confirm one; "
            "--observed-only leaves them out."
        )
        return cls(
            f"{named} against other days, {period.in_words}{_source(home, averaging)}",
            ("WEEKEND", "WEEKDAYS"),
            Differences.between(mean, baseline),
            ["Weather is not removed, so a difference need not be one of emissions."]
            + [circular] * (not averaging.observed_only),
        )

    @property
    def table(self) -> list[str]:
        header = (
            "ZONE",
            *self.labels,
            "DIFFERENCE",
            "95% INTERVAL",
            "MEASURED",
            "ON GRID",
            "RESULT",
        )
        return aligned([header, *self._rows()])

    def _rows(self) -> Iterator[tuple[str, ...]]:
        found = self.differences
        both = found.mean, found.baseline
        for zone, name in enumerate(found.mean.names):
            low, high = map(signed_percent, (found.low_percent[zone], found.high_percent[zone]))
            means = (each.no2[zone] / UNIT_MOLECULES_CM2 for each in both)
            yield (
                name,
                *("" if np.isnan(each) else f"{each:.2f}" for each in means),
                signed_percent(found.percent[zone]),
                low and f"{low} to {high}",
                ", ".join(as_percent(each.observed_share[zone]) for each in both),
                as_percent(found.mean.share_on_grid[zone]),
                found.verdicts[zone],
            )

    def write_csv(self, output: TextIO) -> None:
        found = self.differences
        columns = {
            "no2": found.mean.no2,
            "baseline_no2": found.baseline.no2,
            "difference_percent": found.percent,
            "low_percent": found.low_percent,
            "high_percent": found.high_percent,
            "observed_share": found.mean.observed_share,
            "baseline_observed_share": found.baseline.observed_share,
            "share_on_grid": found.mean.share_on_grid,
        }
        writer = csv.writer(output, lineterminator="\n")
        writer.writerow(["zone", *columns, "result"])
        for zone, name in enumerate(found.mean.names):
            numbers = ("" if np.isnan(x[zone]) else f"{x[zone]:.7g}" for x in columns.values())
            writer.writerow([as_spreadsheet_text(name), *numbers, found.verdicts[zone]])

    @property
    def notes(self) -> list[str]:
        found, notes = self.differences, []
        verdicts = np.array(found.verdicts)
        if count := found.verdicts.count(NOT_SIGNIFICANT):
            notes.append(
                f"In {count} of {len(verdicts)} zone(s) the difference is not significant: the "
                "variation of days and the fill's error could explain it."
            )
        if TOO_FEW_DAYS in found.verdicts:
            notes.append(
                "With too few days there is no interval, and no telling whether a difference is "
                "significant. Each side needs about two weeks of maps, and a known sigma."
            )
        if (np.isnan(found.low_percent) & (verdicts != TOO_FEW_DAYS)).any():
            notes.append("Percentages are left out where the second mean is too uncertain.")
        if len(verdicts) >= _FEWEST_ZONES_FOR_CHANCE:
            notes.append(
                f"About one zone in {1 / BY_CHANCE:.0f} shows a difference by chance alone."
            )
        return notes + self.cautions


def _source(home: Home, averaging: Averaging) -> str:
    return f" ({home.record.instrument_name}{averaging.in_words})"
