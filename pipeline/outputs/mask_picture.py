"""Real and generated masks of each kind, side by side."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from models.masks.bank import Bank
from pipeline.files import replacing

_ROWS, _COLUMNS = 2, 6


def draw_masks(bank: Bank, path: Path) -> None:
    sources = {"Real": bank.real} | ({"Generated": bank.generated} if bank.generated else {})
    figure = Figure((4.6 * len(sources), 1.8 * len(bank.real) + 0.3), layout="compressed")
    panels = figure.subplots(len(bank.real), len(sources), squeeze=False)
    for kind, row in zip(bank.real, panels, strict=True):
        for (source, masks), panel in zip(sources.items(), row, strict=True):
            framed = [
                np.pad(mask.astype(float), 2, constant_values=0.5)
                for mask in masks[kind][: _ROWS * _COLUMNS]
            ]
            sheet = np.block([framed[start::_ROWS] for start in range(_ROWS)])
            panel.imshow(sheet, "Blues_r", interpolation="nearest")
            panel.set_title(f"{source}: {kind.label}", fontsize="medium")
            panel.set_axis_off()
    figure.supxlabel("White is missing", fontsize="medium")
    with replacing(path) as partial:
        figure.savefig(partial, dpi=100)
