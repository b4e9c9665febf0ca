"""Pictures of a day before and after filling, of a period's mean, and of its anomaly."""

from datetime import date
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from sqlalchemy import Connection

from pipeline.analyse.drawing import ColourScale, Ground, Panel, PlotOptions, subject
from pipeline.analyse.means import Anomaly, MeanMap
from pipeline.core.files import replacing
from pipeline.core.periods import Period
from pipeline.home.folder import Home
from pipeline.publish.maps import read_day

_PANEL_INCHES, _SMALL_PANEL_INCHES = 4.2, 3
_SHARES = ColourScale("cividis", 0, 100, "% of the period's days", 0.01)


def plot_day(
    connection: Connection, home: Home, day: date, path: Path, options: PlotOptions
) -> None:
    published, ground = (
        read_day(connection, home.grid, day),
        Ground.of(connection, home.grid, options),
    )
    no2, sigma, observed, best, best_sigma = (
        each[ground.window] for each in vars(published.maps).values()
    )
    scale = ColourScale.of_column(no2, options.limits)
    panels = [
        Panel(f"Measured: {observed.mean():.0%} of cells", np.where(observed, no2, np.nan), scale),
        Panel("Filled", no2, scale),
    ]
    if options.is_small:
        figure = ground.draw(panels, _SMALL_PANEL_INCHES, margin_inches=1.5)
    elif published.maps.has_best:
        error = Panel("Sigma of the best estimate", best_sigma, ColourScale.of_sigma(best_sigma))
        figure = ground.draw([*panels, Panel("Best estimate", best, scale), error], _PANEL_INCHES)
    else:
        error = Panel("Sigma", sigma, ColourScale.of_sigma(sigma))
        figure = ground.draw([*panels, error], _PANEL_INCHES)
    title = f"{day}{' (provisional)' * published.provisional}: {subject(home)}"
    save(figure, title, path, dpi=200 if options.is_small else 100)


def plot_mean(
    connection: Connection, home: Home, period: Period, path: Path, options: PlotOptions
) -> None:
    count = len(options.averaging.check(connection, home, period))
    ground = Ground.of(connection, home.grid, options)
    mean = MeanMap.read(connection, home.grid, period.days, options.averaging)
    no2, sigma, share = (x[ground.window] for x in (mean.no2, mean.sigma, mean.observed_share))
    panels = [
        Panel(f"Mean of {count} days", no2, ColourScale.of_column(no2, options.limits)),
        Panel("Sigma of the mean", sigma, ColourScale.of_sigma(sigma)),
        Panel(f"Measured: {share.mean():.0%}", share, _SHARES),
    ]
    title = f"{period.in_words}: {subject(home)}{options.averaging.in_words}"
    save(ground.draw(panels, _PANEL_INCHES), title, path)


def plot_anomaly(
    connection: Connection,
    home: Home,
    periods: tuple[Period, Period],
    path: Path,
    options: PlotOptions,
) -> None:
    period, against = periods
    ground = Ground.of(connection, home.grid, options)
    anomaly = Anomaly.between(connection, home, periods, options.averaging)
    no2, sigma = anomaly.no2[ground.window], anomaly.sigma[ground.window]
    panels = [
        Panel(
            "Anomaly, with the weather not removed",
            no2,
            ColourScale.of_anomaly(no2, options.limits),
        ),
        Panel("Sigma of the anomaly", sigma, ColourScale.of_sigma(sigma)),
    ]
    title = (
        f"{period.in_words} against {against.in_words}\n{subject(home)}{options.averaging.in_words}"
    )
    save(ground.draw(panels, 1.2 * _PANEL_INCHES, margin_inches=2), title, path)


def save(figure: Figure, title: str, path: Path, dpi: int = 100) -> None:
    figure.suptitle(title, parse_math=False)
    with replacing(path) as partial:
        figure.savefig(partial, dpi=dpi)
