"""Draws zones' daily values, with their intervals and their measured days."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import dates
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from sqlalchemy import Connection

from models import UNIT_MOLECULES_CM2
from pipeline.analyse.drawing import UNIT_LABEL, PlotOptions, subject
from pipeline.analyse.means import SIGMAS_95, Averaging
from pipeline.analyse.plot import save
from pipeline.analyse.zone_series import ZoneSeries, zone_names
from pipeline.core import days
from pipeline.core.errors import No2fillError
from pipeline.core.periods import Period
from pipeline.core.text import as_percent
from pipeline.home.folder import Home

MOST_SERIES = 12

# These two are from Okabe and Ito's palette for colour-blind readers.
_BLUE, _ORANGE = "#0072B2", "#E69F00"
_WIDTH_INCHES, _PANEL_INCHES = 9, 1.5
_MOST_DAYS_WITH_LARGE_DOTS = 100
_MOST_DAYS_NAMED = 7
_HALF_DAY = timedelta(hours=12)
_LONGEST_NAME = 80


def plot_series(
    connection: Connection, home: Home, period: Period, path: Path, options: PlotOptions
) -> None:
    """Provisional days are always drawn, and shaded."""
    if len(names := zone_names(connection, options.zones)) > MOST_SERIES:
        raise No2fillError(f"a picture holds {MOST_SERIES} series; choose zones with --zone")
    every_day = replace(options.averaging, with_provisional=True)
    provisional = {*every_day.check(connection, home, period)}
    provisional -= {*Averaging().days_in(connection, period)}
    series = ZoneSeries.read(connection, period.days, every_day, names)
    runs = Period.runs_of(provisional)
    figure = draw_series(series, dict.fromkeys(series.names, runs), "Provisional")
    if options.limits:
        for axes in figure.axes:
            axes.set_ylim(options.limits)
    save(figure, f"{period.in_words}: {subject(home)}{options.averaging.in_words}", path)


def draw_series(series: ZoneSeries, shaded: Mapping[str, Sequence[Period]], label: str) -> Figure:
    """Gives a panel to each zone in `shaded`, with those periods shaded under this label."""
    figure = Figure((_WIDTH_INCHES, _PANEL_INCHES * len(shaded) + 1.1), layout="constrained")
    panels = figure.subplots(len(shaded), sharex=True, squeeze=False)[:, 0]
    legend: dict[str, Artist] = {}
    for axes, (name, periods) in zip(panels, shaded.items(), strict=True):
        _draw_zone(axes, series, series.names.index(name))
        for period in periods:
            edges = _edges(period)
            axes.axvspan(*edges, color=_ORANGE, alpha=0.3, lw=0, zorder=0, label=label)
        legend |= {text: each for each, text in zip(*axes.get_legend_handles_labels(), strict=True)}
    if len(series.days) <= _MOST_DAYS_NAMED:
        panels[-1].set_xticks(np.array(series.days, "M8[D]"), map(str, series.days))
    else:
        locator = dates.AutoDateLocator(minticks=4, maxticks=13)  # type: ignore[no-untyped-call]
        formatter = dates.ConciseDateFormatter(locator, show_offset=False)  # type: ignore[no-untyped-call]
        panels[-1].xaxis.set(major_locator=locator, major_formatter=formatter)
    panels[-1].set_xlim(_edges(Period(series.days[0], series.days[-1])))
    figure.supylabel(UNIT_LABEL, fontsize="medium")
    figure.legend(
        legend.values(), legend.keys(), loc="outside lower center", ncols=4, frameon=False
    )
    return figure


def _edges(period: Period) -> tuple[float, float]:
    first, last = days.midnight(period.first) - _HALF_DAY, days.midnight(period.last) + _HALF_DAY
    return tuple(dates.date2num([first, last]))  # type: ignore[no-untyped-call]


def _draw_zone(axes: Axes, series: ZoneSeries, zone: int) -> None:
    when, is_measured = np.array(series.days, "M8[D]"), series.is_measured[:, zone]
    no2, sigma = (x[:, zone] / UNIT_MOLECULES_CM2 for x in (series.daily.no2, series.daily.sigma))
    # Each day's interval is a day wide, so that it shows between two days with no map too.
    edges = np.linspace(*_edges(Period(series.days[0], series.days[-1])), len(when) + 1)
    low, high = no2 - SIGMAS_95 * sigma, no2 + SIGMAS_95 * sigma
    band: dict[str, Any] = {"color": _BLUE, "alpha": 0.2, "lw": 0, "label": "95% interval"}
    axes.fill_between(edges.repeat(2)[1:-1], low.repeat(2), high.repeat(2), **band)
    axes.plot(when, no2, color=_BLUE, lw=0.8)
    dots: dict[str, Any] = {
        "color": _BLUE,
        "ms": 4.5 if len(when) <= _MOST_DAYS_WITH_LARGE_DOTS else 2.5,
    }
    axes.plot(when[is_measured], no2[is_measured], "o", label="Mostly measured", **dots)
    dots |= {"mfc": "white", "mew": 0.7}
    is_filled = np.isfinite(no2) & ~is_measured
    axes.plot(when[is_filled], no2[is_filled], "o", label="Mostly filled", **dots)
    share = series.share_on_grid[zone]
    part = f"\N{LEFT-TO-RIGHT MARK} ({as_percent(share)} of it is on the map)" * bool(share < 1)
    name = series.names[zone][:_LONGEST_NAME]
    axes.set_title(f"\N{LEFT-TO-RIGHT MARK}{name}{part}", loc="left", fontsize=11, parse_math=False)
    axes.set_ylim(bottom=min(axes.get_ylim()[0], 0))
    if np.isnan(no2).all():
        axes.text(0.5, 0.5, "Nothing was measured here.", ha="center", transform=axes.transAxes)
        axes.set_yticks([])
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", color="0.9")
    axes.set_axisbelow(True)
