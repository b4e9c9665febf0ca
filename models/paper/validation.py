"""Scores the paper's model on the days and the ground that training held out."""

from dataclasses import replace

import numpy as np
from torch import Tensor

from models.interface import UNIT_MOLECULES_CM2, Floats, Measurements, Model, complete
from models.metrics import Errors
from models.paper.examples import Examples
from models.training.footprints import zoom_to_gome2
from models.training.hold_out import first_later_day, held_out_ground
from models.training.series import Series

Scores = dict[str, dict[str, float]]


def validate(model: Model, series: Series, also_as_gome2: bool) -> Scores:
    """Each later day is hidden under the real gaps of an earlier one."""
    random, first = np.random.default_rng(0), first_later_day(len(series.no2))
    whole, ground = (
        (slice(0, series.shape[0]), slice(0, series.shape[1])),
        held_out_ground(series.shape),
    )
    days = np.arange(first, len(series.no2))
    errors: dict[str, Errors] = {}
    reduced_priors: dict[str, Floats] = {}
    for day, other in zip(days[:, None], random.integers(first, size=len(days)), strict=True):
        cover = np.isnan(series.no2[None, other])
        unseen = Examples.of(series, day, ground, cover[:, *ground])
        cases = {
            "later days": Examples.of(series, day, whole, cover),
            "later days, unseen ground": unseen,
        }
        if also_as_gome2:
            rows, columns = (
                round(x * zoom_to_gome2(series.cell_degrees)) for x in unseen.seen.shape[2:]
            )
            cases["later days, unseen ground, simulated GOME-2"] = unseen.as_gome2(
                (rows, columns), random
            )
        if series.prior is not None:
            cases |= {f"{name}, no prior": replace(x, prior=None) for name, x in cases.items()}
        for name, case in cases.items():
            if case.prior is not None and name not in reduced_priors:
                reduced_priors[name] = model.reduce_prior(case.prior[0].numpy())
            maps = complete(
                model, Measurements.of(_molecules_cm2(case.seen)), reduced_priors.get(name)
            )
            errors.setdefault(name, Errors()).add(maps, _molecules_cm2(case.hidden))
    return {name: each.scores() for name, each in errors.items()}


def _molecules_cm2(maps: Tensor) -> Floats:
    return (maps[:, 0] * UNIT_MOLECULES_CM2).numpy()
