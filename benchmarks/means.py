"""Fits the constants for the sigma of a mean on the training regions, and scores them on the cases.

usage: python -m benchmarks.means FOLDER_OF_CASES [fit]

A mean is over those cells of a box that have a truth. `ErrorModel.sigma` restates the SQL, so that
it can be fitted; a test holds the two equal.
"""

import sys
from collections.abc import Iterator
from dataclasses import astuple, dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy import optimize
from torch.nn import functional

from benchmarks.cases import open_case
from models import UNIT_MOLECULES_CM2, registry
from models.interface import Floats, Measurements, complete
from models.scoring import SIGMAS_IN_90_PERCENT
from models.training.simulation import enlarge, through_footprints
from pipeline.core.grid import KM_PER_DEGREE, Grid
from pipeline.home.inputs import Options
from pipeline.learn.series import of_file
from pipeline.learn.training import spool_series
from pipeline.publish.encoding import sigma_for_means

BOXES_KM = (20, 80, 300)
PERIODS_DAYS = {"A day": 1, "A week": 7, "A month": 30}
CASES = {
    "GOME-2": ("north-morocco-gome2", "gome2-sampled"),
    "TROPOMI": ("north-morocco", "tropomi"),
}
BOXES, LEAD_DAYS, LEAST_KNOWN_SHARE, POLLUTED = 150, 30, 0.25, 2

USUAL_SIGMA = 0.4

Sums = NDArray[np.float64]


@dataclass(frozen=True)
class ErrorModel:
    """These are the columns of the view no2.error_model."""

    observed_km2: float
    observed_power: float
    filled_km2: float
    filled_power: float
    correlation: float
    recurring: float
    recurring_of_column: float
    recurring_power: float
    filled_growth: float

    def sigma(self, sums: Sums, cell_km2: float) -> Sums:
        """`sums` is (5, ..., days): km2 observed and filled, each times sigma, all times no2."""
        observed_km2, filled_km2, observed, filled, no2 = sums
        cell_sigma, km2 = (observed + filled).sum(-1), (observed_km2 + filled_km2).sum(-1)

        def shared(area: Sums, patch_km2: float, power: Sums | float) -> Sums:
            return (1 + (area - cell_km2).clip(0) / (patch_km2 + cell_km2)) ** -power

        observed = observed * shared(observed_km2, self.observed_km2, self.observed_power) ** 0.5
        size = (filled / filled_km2.clip(1e-9) / USUAL_SIGMA).clip(0.1)
        power = self.filled_power * size**-self.filled_growth
        filled = filled * shared(filled_km2, self.filled_km2, power) ** 0.5
        daily = np.sqrt(observed**2 + filled**2 + 2 * self.correlation * observed * filled)
        share = self.recurring + (self.recurring_of_column * no2.sum(-1) / cell_sigma) ** 2
        share = share.clip(max=1) * (daily.sum(-1) / cell_sigma) ** self.recurring_power
        return np.sqrt((1 - share) * (daily**2).sum(-1) + share * daily.sum(-1) ** 2) / km2


ERROR_MODELS = {
    "GOME-2": ErrorModel(620, 0.82, 670, 0.38, 0.17, 0.054, 0.085, 0.79, 0.2),
    "TROPOMI": ErrorModel(70, 0.5, 0.4, 0.3, 0, 0.085, 0.145, 1.8, 0.58),
}
# TROPOMI has no finer field behind it, so the constants of its measured cells cannot be fitted.
# GOME-2's share of the column is set on simulated towns, whose peaks its footprints always miss.
FITTED = {"GOME-2": [0, 1, 2, 3, 4, 5, 7, 8], "TROPOMI": [2, 3, 5, 6, 7, 8]}


@dataclass(frozen=True)
class Means:
    """Holds the boxes of one size over the periods of one length, in 1e15 molecules/cm2."""

    sums: Sums
    error: Sums
    cell_km2: float

    def sigmas(self, model: ErrorModel) -> Sums:
        return np.abs(self.error) / model.sigma(self.sums, self.cell_km2)

    def polluted(self) -> Means:
        chosen = self.sums[4].sum(-1) > POLLUTED * self.sums[:2].sum((0, -1))
        return replace(self, sums=self.sums[:, chosen], error=self.error[chosen])


def means(shown: Floats, truth: Floats, grid: Grid) -> dict[tuple[int, str], Means]:
    """Fills the days, which are in molecules/cm2, and sums random boxes."""
    model, random = registry.load(registry.find("history")), np.random.default_rng(0)
    before = [(model.history_days, 0), (0, 0), (0, 0)]
    maps = complete(model, Measurements.of(np.pad(shown, before, constant_values=np.nan)), None)
    known = np.isfinite(truth + maps.no2)
    seen, unseen = known & maps.observed, known & ~maps.observed
    sigma, no2, truth = (x / UNIT_MOLECULES_CM2 for x in (sigma_for_means(maps), maps.no2, truth))
    terms = [seen, unseen, seen * sigma, unseen * sigma, no2, no2 - truth]
    terms = np.where(known, terms, 0)[:, LEAD_DAYS:].transpose(2, 3, 0, 1)
    totals = np.pad(terms, [(1, 0), (1, 0), (0, 0), (0, 0)]).cumsum(0, np.float64).cumsum(1)
    across = grid.lon_step * np.cos(np.radians((grid.north + grid.south) / 2))
    steps_km, found = KM_PER_DEGREE * np.array([grid.lat_step, across]), {}
    for km in BOXES_KM:
        size = (km / steps_km).round().astype(int).clip(1, grid.shape)
        top, left = random.integers(grid.shape - size + 1, size=(BOXES * 300 // km, 2)).T
        strips = totals[top + size[0], left + size[1]] - totals[top, left + size[1]]
        daily = (strips - totals[top + size[0], left] + totals[top, left]).swapaxes(0, 1)
        daily *= (daily[:2].sum(0) >= LEAST_KNOWN_SHARE * size.prod()) * steps_km.prod()
        for name, length in PERIODS_DAYS.items():
            sums = sliding_window_view(daily, length, -1)[:, :, :: max(length // 3, 1)]
            sums = sums[:, (sums[:2].sum(0) > 0).sum(-1) > length // 7]
            sums = sums[:, random.permutation(sums.shape[1])[:1500]]
            error = sums[5].sum(-1) / sums[:2].sum((0, -1))
            found[km, name] = Means(sums[:5], error, steps_km.prod())
    return found


def of_case(folder: Path) -> dict[tuple[int, str], Means]:
    with open_case(folder) as (daily, truth):
        period = daily.days[0], daily.days[-1]
        return means(daily.read(*period).no2, truth.read(*period).no2, daily.grid)


def of_region(path: Path, instrument: str) -> dict[tuple[int, str], Means]:
    """Hides half of the days under other days' gaps, as the instrument would see them."""
    with of_file(path, Options()) as daily, TemporaryDirectory() as folder:
        truth = torch.tensor(spool_series(daily, Path(folder), lambda *_: None).no2)[:, None]
    grid, random = daily.grid, np.random.default_rng(0)
    if instrument == "GOME-2":
        zoom = grid.lat_step / 0.1
        if zoom > 1:
            # This part of the Asian grid is mostly land.
            truth = functional.interpolate(truth[..., 24:100, 40:116], None, zoom, "nearest-exact")
        else:
            truth = enlarge(truth, (round(grid.rows * zoom), round(grid.columns * zoom)))
        size = {"rows": truth.shape[2], "columns": truth.shape[3]}
        grid = grid.model_copy(update={"lat_step": 0.1, "lon_step": 0.1, **size})
    is_covered = torch.from_numpy(random.random(len(truth)) < 1 / 2).view(-1, 1, 1, 1)
    covers = truth[random.permutation(len(truth))].isnan() & is_covered
    shown = truth.masked_fill(covers, torch.nan)
    if instrument == "GOME-2":
        shown = torch.cat([through_footprints(day[None], random) for day in shown])
    else:
        truth = truth.masked_fill(~covers, torch.nan)
    return means(*(x[:, 0].numpy() * UNIT_MOLECULES_CM2 for x in (shown, truth)), grid)


def fit(instrument: str, groups: list[Means]) -> ErrorModel:
    """Minimises the quantile loss that is least where 90% of each group lie within 1.645 sigma."""
    start = np.array(astuple(ERROR_MODELS[instrument]), float)
    groups = [*groups, *(y for x in groups if len((y := x.polluted()).error) > BOXES)]

    def model(logarithms: Sums) -> ErrorModel:
        values = start.copy()
        values[FITTED[instrument]] = np.exp(logarithms)
        return ErrorModel(*values.tolist())

    def loss(logarithms: Sums) -> float:
        excess = (np.log(x.sigmas(model(logarithms)) / SIGMAS_IN_90_PERCENT + 1e-9) for x in groups)
        return np.mean([np.maximum(0.9 * x, -0.1 * x).mean() for x in excess])

    most = np.log([1e6, 1, 1e6, 1, 1, 1, 1, 4, 2])[FITTED[instrument]]
    first = np.log(start[FITTED[instrument]].clip(1e-3))
    bounds, options = optimize.Bounds(-9, most), {"eps": 0.01, "maxiter": 40}
    return model(optimize.minimize(loss, first, bounds=bounds, tol=1e-8, options=options).x)


def table(model: ErrorModel, name: str, found: dict[tuple[int, str], Means]) -> Iterator[str]:
    for km in BOXES_KM:
        held = (np.mean(found[km, x].sigmas(model) <= SIGMAS_IN_90_PERCENT) for x in PERIODS_DAYS)
        yield f"| {name} | {km} km | {' | '.join(f'{x:.0%}' for x in held)} |"


def main(cases: Path, with_fit: bool) -> None:
    print(f"| Data | Box | {' | '.join(PERIODS_DAYS)} |")
    for instrument, names in CASES.items():
        if with_fit:
            paths = sorted((cases / "train").rglob("no2.nc"))
            found = {x.parent.name: of_region(x, instrument) for x in paths}
            model = fit(instrument, [x for each in found.values() for x in each.values()])
            print(instrument, model)
        else:
            model, found = ERROR_MODELS[instrument], {x: of_case(cases / x) for x in names}
        for name, each in found.items():
            print(*table(model, name, each), sep="\n", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:] == ["fit"])
