"""Shows an evaluation's scores as tables and pictures."""

import json
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure

from models import UNIT_MOLECULES_CM2
from pipeline.analyse.drawing import UNIT_LABEL
from pipeline.core.files import replacing, write_text
from pipeline.learn.evaluation import Results
from pipeline.learn.series import DailySeries

_COLUMNS = {
    "mae": ("MAE", ".3f"),
    "mse": ("MSE", ".3f"),
    "bias": ("Bias", ".3f"),
    "within_90": ("In 90%", ".0%"),
    "mae_polluted": ("Polluted: MAE", ".3f"),
    "within_90_polluted": ("Polluted: in 90%", ".0%"),
    "mae_measured": ("Measured: MAE", ".3f"),
    "mse_measured": ("Measured: MSE", ".3f"),
    "within_90_measured": ("Measured: in 90%", ".0%"),
}
_LEVEL_COLUMNS = {
    "cells": ("Cells", ","),
    "truth": ("Mean truth", ".2f"),
    "bias": ("Bias", ".3f"),
    "mae": ("MAE", ".3f"),
}
_PANEL_INCHES = 3.2

Scores = dict[str, dict[str, float]]


def results_table(results: Results, daily: DailySeries) -> str:
    """Gives the scores, and then those for each level of the true value, in Markdown."""
    cells = next(iter(results.scores.values()))["cells"]
    levels: dict[tuple[str, ...], dict[str, float]] = {
        (name, level): scores
        for name, errors in results.errors.items()
        for level, scores in errors.by_level().items()
    }
    parts = [
        f"{_title(results, daily)}: {cells:,} hidden cells, on {len(results.days)} of "
        f"{results.days_asked} measured day(s). "
        "Errors are in 1e15 molecules/cm2, and MSE in its square.",
        _table(["Method"], _COLUMNS, {(name,): x for name, x in results.scores.items()}),
    ]
    if levels:
        parts += [
            "By the true value of the hidden cells:",
            _table(["Method", "Level"], _LEVEL_COLUMNS, levels),
        ]
    return "\n\n".join(parts)


def _table(
    titles: list[str],
    columns: Mapping[str, tuple[str, str]],
    scores: Mapping[tuple[str, ...], Mapping[str, float]],
) -> str:
    """A column that no row has a figure for is left out."""
    used = {x: y for x, y in columns.items() if any(x in row for row in scores.values())}
    rows = [[*titles, *(title for title, _ in used.values())], ["---"] * (len(titles) + len(used))]
    for names, row in scores.items():
        figures = (format(row[x], style) if x in row else "" for x, (_, style) in used.items())
        rows.append([*(name.replace("|", "\\|") for name in names), *figures])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def write_results(results: Results, daily: DailySeries, folder: Path) -> None:
    write_text(folder / "scores.md", results_table(results, daily) + "\n")
    content: dict[str, object] = {"days": list(map(str, results.days)), "scores": results.scores}
    content["by_level"] = {name: each.by_level() for name, each in results.errors.items()}
    write_text(folder / "scores.json", json.dumps(content, indent=2) + "\n")
    draw_samples(results, daily, folder / "samples.png")


def draw_samples(results: Results, daily: DailySeries, path: Path) -> None:
    """Each day has a column with the prior, the input, each candidate's fill, and the truth."""
    titles = ["Input", *results.scores, "Truth: the input and the hidden cells"]
    height = _PANEL_INCHES * np.clip(daily.grid.rows / daily.grid.columns, 0.3, 1.5) + 0.3
    rows = len(titles) + bool(daily.prior)
    figure = Figure(
        (_PANEL_INCHES * max(len(results.samples), 2), height * rows + 1), layout="constrained"
    )
    panels = figure.subplots(rows, len(results.samples), squeeze=False)
    truths = [np.where(np.isnan(x.truth), x.shown, x.truth) for x in results.samples]
    highest = max(float(np.nanpercentile(truths, 99.5)) / UNIT_MOLECULES_CM2, 0.1)
    colours = colormaps["YlOrRd"].with_extremes(bad="0.7")
    for sample, truth, column in zip(results.samples, truths, panels.T, strict=True):
        if daily.prior:
            column[0].imshow(np.nan_to_num(daily.prior.rgb, nan=0.7).transpose(1, 2, 0))
            column[0].set_title("Prior", fontsize="small")
        maps = (sample.shown, *sample.filled.values(), truth)
        for panel, title, no2 in zip(column[-len(titles) :], titles, maps, strict=True):
            image = panel.imshow(
                no2 / UNIT_MOLECULES_CM2, colours, vmin=0, vmax=highest, interpolation="nearest"
            )
            dated = f"{title}, {sample.day}" if no2 is sample.shown else title
            panel.set_title(dated, fontsize="small", parse_math=False)
    for panel in panels.flat:
        panel.set_axis_off()
    figure.colorbar(
        image, ax=panels, location="bottom", extend="both", aspect=40, pad=0.01
    ).set_label(f"{UNIT_LABEL}; grey is no data")
    figure.suptitle(_title(results, daily), parse_math=False)
    with replacing(path) as partial:
        figure.savefig(partial, dpi=100)


def _title(results: Results, daily: DailySeries) -> str:
    return f"{daily.instrument or daily.name}, {results.days[0]} to {results.days[-1]}"


def figures(scores: dict[str, float]) -> str:
    interval = f", {scores['within_90']:.0%} in the 90% interval" if "within_90" in scores else ""
    return f"MAE {scores['mae']:.4f}, MSE {scores['mse']:.4f}{interval}"
