"""Holds back later days and a block of ground, and scores a model on them."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from models.interface import UNIT_MOLECULES_CM2, Floats, Measurements, Model, complete
from models.metrics import score
from models.training.examples import Examples, Series
from models.windows import Box

Scores = dict[str, dict[str, float]]

_LATER_SHARE = 0.1


def training_part(series: Series) -> Series:
    no2 = series.no2[: _first_later_day(series)].clone()
    no2[..., *_held_out_ground(series)] = torch.nan
    return replace(series, no2=no2)


def validate(model: Model, series: Series) -> Scores:
    random = np.random.default_rng(0)
    later = series.no2[_first_later_day(series) :]
    gaps = series.no2[random.integers(_first_later_day(series), size=len(later)).tolist()].isnan()
    ground = _held_out_ground(series)
    unseen = Examples.hide(later[..., *ground], gaps[..., *ground], series.picture(ground))
    rows, columns = (round(size * series.zoom_to_gome2) for size in unseen.seen.shape[2:])
    cases = {
        "later days": Examples.hide(later, gaps, series.prior),
        "later days, unseen ground": unseen,
        "later days, unseen ground, simulated GOME-2": unseen.as_gome2((rows, columns), random),
    }
    if series.prior is not None:
        cases |= {f"{name}, no prior": replace(case, prior=None) for name, case in cases.items()}
    return {name: _score(model, case) for name, case in cases.items()}


def _score(model: Model, case: Examples) -> dict[str, float]:
    seen = _molecules_cm2(case.seen)
    days = Measurements(seen, np.full_like(seen, np.nan), np.isfinite(seen).astype(np.float32))
    reduced = None if case.prior is None else model.reduce_prior(case.prior[0].numpy())
    return score(complete(model, days, reduced), _molecules_cm2(case.hidden))


def _molecules_cm2(maps: Tensor) -> Floats:
    return (maps[:, 0] * UNIT_MOLECULES_CM2).numpy()


def _first_later_day(series: Series) -> int:
    return int(len(series.no2) * (1 - _LATER_SHARE))


def _held_out_ground(series: Series) -> Box:
    rows, columns = series.no2.shape[2:]
    return slice(rows // 4, rows * 7 // 12), slice(columns // 5, columns * 2 // 5)
