"""Errors over hidden cells, in 1e15 molecules/cm2."""

import numpy as np

from models.interface import UNIT_MOLECULES_CM2, Floats, Maps

_SIGMAS_IN_90_PERCENT = 1.645


def score(maps: Maps, truth: Floats) -> dict[str, float]:
    """Compare wherever `truth` is known and the day has a map."""
    scored = np.isfinite(truth) & np.isfinite(maps.no2)
    if not scored.any():
        return {"cells": 0}
    error = (maps.no2[scored] - truth[scored]).astype(np.float64) / UNIT_MOLECULES_CM2
    figures = {
        "mae": np.abs(error).mean(),
        "mse": np.square(error).mean(),
        "bias": error.mean(),
    }
    sigma = maps.sigma[scored] / UNIT_MOLECULES_CM2
    if np.isfinite(sigma).any():
        figures["within_90"] = (np.abs(error) <= _SIGMAS_IN_90_PERCENT * sigma).mean()
    return {"cells": error.size} | {name: round(float(x), 4) for name, x in figures.items()}
