"""Draws the README's picture: GOME-2's blocks, the best estimate, and what TROPOMI saw.

usage: python -m benchmarks.best_picture CASE_FOLDER OUT.png

It shows the day on which the most cells have a truth, whatever the errors.
"""

import sys
from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from benchmarks.cases import open_case
from models import UNIT_MOLECULES_CM2, registry
from models.interface import complete
from pipeline.analyse.drawing import UNIT_LABEL, coastlines
from pipeline.fill.filler import with_history


def main(case: Path, target: Path) -> None:
    with open_case(case) as (daily, truth):
        day, seen = max(truth.measured(), key=lambda pair: np.isfinite(pair[1]).sum())
        model = registry.load(registry.find("history"))
        measured = daily.read(with_history([day], model.history_days)[0], day)
        maps = complete(model, measured, None)
    grid, figure = daily.grid, Figure((8, 7), layout="compressed")
    contents = {
        "Through simulated GOME-2 footprints, with gaps": measured.no2[-1],
        "no2fill's best estimate from those": maps.best[0],
        "What TROPOMI saw": seen,
    }
    panels = figure.subplots(len(contents))
    for panel, (title, no2) in zip(panels, contents.items(), strict=True):
        image = panel.imshow(
            no2 / UNIT_MOLECULES_CM2,
            colormaps["YlOrRd"].with_extremes(bad="0.7"),
            extent=(grid.west, grid.east, grid.south, grid.north),
            interpolation="nearest",
            vmin=0,
            vmax=np.nanpercentile(seen, 99.8) / UNIT_MOLECULES_CM2,
        )
        coast = LineCollection(coastlines(grid), colors="0.15", linewidths=0.6)
        panel.add_collection(coast, autolim=False)
        panel.set(title=title, xticks=[], yticks=[])
    figure.colorbar(image, ax=panels, extend="both", aspect=30).set_label(f"{day}, in {UNIT_LABEL}")
    figure.savefig(target, dpi=100, bbox_inches="tight")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
