from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
import torch

from models import registry
from models.errors import ModelError
from models.history.examples import HistorySampler
from models.history.network import Corrector
from models.history.prediction import as_model
from models.history.recipe import FINE_TUNING, OWN_DAYS_ONLY, HistoryRecipe
from models.history.training import fit
from models.history.views import ERA_DAYS, make_views, simulate_plumes
from models.interface import Measurements, complete
from models.scoring import held_out_ground
from models.training import checkpoint as checkpoints
from models.training.series import Series, training_part
from models.training.validation import validate
from tests.support.series import checkpoint
from tests.support.simulated import town_days


def town(**changes):
    return Series(town_days(40)[1] / np.float32(1e15), None, 0.25, **changes)


def sampler(series, recipe, folder):
    return HistorySampler([series], [make_views(series, recipe, folder, lambda *_: None)], recipe)


def trained(series, recipe, folder, network=None, **options):
    torch.manual_seed(0)
    folder.mkdir(exist_ok=True)
    start = network or Corrector()
    return fit(sampler(series, recipe, folder), start, checkpoint(folder, **options))


def test_training_beats_the_interpolation_on_what_it_held_out(tmp_path, small_steps):
    network = trained(training_part(town()), replace(OWN_DAYS_ONLY, steps=80), tmp_path)
    before, after = (validate(as_model(x), town()) for x in (Corrector(), network))
    for exam in ("later days", "unseen ground"):
        assert after[exam]["mae"] < 0.97 * before[exam]["mae"]


def test_held_out_days_and_ground_reach_no_example(tmp_path):
    changed = town()
    changed.no2[36:] += 5
    changed.no2[:, *held_out_ground(changed.shape)] += 5
    one, other = (sampler(training_part(x), HistoryRecipe(), tmp_path) for x in (town(), changed))
    for seed in range(4):
        first, second = (x.draw(np.random.default_rng(seed)) for x in (one, other))
        assert torch.equal(first.features.channels, second.features.channels)
        np.testing.assert_array_equal(first.truth, second.truth)


def test_no_example_shows_its_own_answer(tmp_path):
    """In pure noise nothing foretells a hidden cell, unless it leaks."""
    noise = np.random.default_rng(0).normal(size=town().no2.shape).astype("f4")
    drawing = sampler(replace(town(), no2=noise + 0 * town().no2), OWN_DAYS_ONLY, tmp_path)
    for seed in range(3):
        batch = drawing.draw(np.random.default_rng(seed))
        scored = batch.truth.isfinite()
        shown = torch.cat([batch.features.interpolated[:, None], batch.features.channels], 1)
        table = torch.cat([batch.truth[scored][None], shown.transpose(0, 1)[:, scored]])
        assert table.corrcoef()[0, 1:].nan_to_num().abs().max() < 0.05


def test_skipped_days_count_towards_a_days_age(tmp_path):
    apart = town(ordinals=tuple(range(0, 4000, 100)))
    near, far = (
        sampler(x, OWN_DAYS_ONLY, tmp_path).draw(np.random.default_rng(0)).features.anomalies
        for x in (town(), apart)
    )
    assert near[:, 4:8].any()
    assert not far[:, 4:8].any()


def test_on_gome2_no_scored_cell_shares_a_footprint_with_a_shown_one(tmp_path):
    drawing = sampler(town(footprint_cells=(2, 4)), OWN_DAYS_ONLY, tmp_path)
    batch = drawing.draw(np.random.default_rng(0))
    shown = (batch.features.channels[:, 10] > 0).float()
    assert batch.truth.isfinite().any()
    assert not torch.max_pool2d(shown, (5, 9), 1, (2, 4))[batch.truth.isfinite()].any()


def test_no_simulated_footprint_has_seen_into_the_gaps_that_hide_a_day(tmp_path):
    view = make_views(town(), HistoryRecipe(), tmp_path, lambda *_: None)["GOME-2"]
    covers, box = np.zeros((1, 64, 64), bool), np.s_[40:104, 60:124]
    covers[:, 20:50, 20:50] = True
    raised = view.truth.copy()
    raised[:, *box][:, covers[0]] += 100
    plain, higher = (
        x.under(covers, np.array([3]), box, np.random.default_rng(0))
        for x in (view, replace(view, truth=raised))
    )
    np.testing.assert_array_equal(plain.shown, higher.shown)
    assert np.nanmean(higher.hidden - plain.hidden) > 50
    assert np.nanmax(view.truth) == np.nanmax(town().no2)


def test_simulated_sources_stay_for_an_era_and_no_longer():
    days = np.array([*range(20), *range(60, 80), *range(ERA_DAYS, ERA_DAYS + 20)])
    maps = np.array(list(simulate_plumes(days, (128, 128), np.random.default_rng(0))))
    assert maps.min() >= 0
    first, later, next_era = np.log(maps.reshape(3, 20, -1).mean(1))
    assert np.corrcoef(first, later)[0, 1] > 0.9
    assert np.corrcoef(first, next_era)[0, 1] < 0.5


@pytest.mark.skipif(torch.cuda.is_available(), reason="CUDA's kernels are not deterministic")
def test_an_interrupted_run_resumes_to_the_same_weights(tmp_path, small_steps, monkeypatch):
    recipe = HistoryRecipe(steps=5)
    whole = trained(town(), recipe, tmp_path / "whole").state_dict()
    monkeypatch.setattr(checkpoints, "_STEPS_BETWEEN_SAVES", 3)

    def interrupt(stage, done, total):
        if done == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        trained(town(), recipe, tmp_path, on_step=interrupt)
    resumed = trained(town(), recipe, tmp_path).state_dict()
    assert all(torch.equal(resumed[name], whole[name]) for name in whole)


def test_fine_tuning_takes_up_the_prior(tmp_path, small_steps):
    rgb = np.random.default_rng(0).random((3, *(4 * x for x in town().shape)), np.float32)
    shipped = registry.load_network(registry.find("history"))
    network = trained(replace(town(), prior=rgb), replace(FINE_TUNING, steps=3), tmp_path, shipped)
    assert network.prior_stem.weight.any()


def test_every_series_is_drawn_from_whatever_its_grid(tmp_path):
    small = Series(town_days(30, (64, 64))[1] / np.float32(1e15) + 100, None, 0.25)
    series = [town(), small]
    views = [make_views(each, OWN_DAYS_ONLY, tmp_path, lambda *_: None) for each in series]
    truth = HistorySampler(series, views, OWN_DAYS_ONLY).draw(np.random.default_rng(0)).truth
    assert set((truth.nanmean((1, 2)) > 50).tolist()) == {False, True}


def test_a_series_own_errors_reach_the_network(tmp_path):
    quality = np.ones((40, 2, *town().shape), np.float32)
    plain, stated = (
        sampler(x, OWN_DAYS_ONLY, tmp_path).draw(np.random.default_rng(0)).features
        for x in (town(), town(quality=quality))
    )
    assert not plain.quality.any()
    assert torch.equal(stated.quality[:, 0], stated.measured)


def test_only_a_known_field_behind_measurements_teaches_a_best_estimate(tmp_path, small_steps):
    own_days, simulated = (replace(x, steps=1) for x in (OWN_DAYS_ONLY, HistoryRecipe()))
    assert not trained(town(), own_days, tmp_path / "a").has_best
    assert (network := trained(town(), simulated, tmp_path / "b")).has_best
    assert trained(town(), own_days, tmp_path / "c", network).has_best


@pytest.mark.parametrize("footprint_cells", [(0, 0), (2, 4)])
def test_fine_tuning_leaves_the_best_estimate_where_it_was(tmp_path, small_steps, footprint_cells):
    series = replace(town(), footprint_cells=footprint_cells)
    days = Measurements.of(town_days(101)[1])
    recipe, moved = replace(FINE_TUNING, steps=20, rate=0.01), []
    for has_best in (True, False):
        network = registry.load_network(registry.find("history"))
        network.head.bias.data[0] += 0.5
        before = best_of(network, days)
        network.has_best.fill_(has_best)
        network = trained(series, recipe, tmp_path / str(has_best), network)
        after = best_of(network, days)
        moved.append(abs(after - before)[np.isfinite(days.no2[-1:])].mean())
    assert moved[0] < 0.7 * moved[1]


def test_on_gome2_fine_tuning_learns_values_and_leaves_sigma_alone(tmp_path, small_steps):
    """Sigma is against the true field, which these much noisier footprints cannot show."""
    noise = np.random.default_rng(0).normal(0, 1, town().no2.shape).astype("f4")
    noisy = replace(town(), no2=town().no2 + noise)
    parent = registry.load_network(registry.find("history"))
    parent.head.bias.data[:2] += torch.tensor([0.3, -1.0])
    recipe = replace(FINE_TUNING, steps=40, rate=0.003)
    before, tethered, free = (
        validate(as_model(network), noisy)["later days"]
        for network in (
            parent,
            trained(
                replace(noisy, footprint_cells=(2, 4)), recipe, tmp_path / "a", deepcopy(parent)
            ),
            trained(noisy, recipe, tmp_path / "b", deepcopy(parent)),
        )
    )
    assert abs(tethered["bias"]) < 0.5 * before["bias"]
    assert tethered["within_90"] < before["within_90"] + 0.07 < free["within_90"]


def test_a_series_without_gaps_is_refused(tmp_path):
    whole = Series(town_days(20)[0] / np.float32(1e15), None, 0.25)
    with pytest.raises(ModelError, match="too few gaps"):
        trained(whole, OWN_DAYS_ONLY, tmp_path)


def best_of(network, days):
    (model := as_model(network)).has_best = True
    return complete(model, days, None).best
