from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from models import registry, windows
from models.history.analogues import ANALOGUES, Analogues, EarlierDays
from models.history.features import Features, Past, Weighted
from models.history.memory import HISTORY_DAYS, Memory
from models.history.network import Corrector
from models.history.outliers import RecentHighs
from models.history.prediction import as_model
from models.interface import Measurements, complete
from models.training.simulation import (
    GOME2,
    SimulatedInstrument,
    imitate_natural_colour,
    through_footprints,
)
from tests.support.simulated import TOWN, town_days

AROUND_TOWN = np.s_[TOWN[0] - 10 : TOWN[0] + 10, TOWN[1] - 10 : TOWN[1] + 10]


@pytest.fixture(scope="module")
def model():
    return registry.load(registry.find("history"))


def shipped():
    return registry.load_network(registry.find("history"))


def fill(model, no2, days=1, prior=None):
    """The last `days`, with the rest as their history."""
    padded = np.concatenate([np.full((model.history_days, *no2.shape[1:]), np.nan, "f4"), no2])
    return complete(model, Measurements.of(padded[-model.history_days - days :]), prior)


def test_the_past_is_the_weighted_sum_of_earlier_days_in_the_window():
    maps = torch.tensor([100.0, 2, torch.nan, 3, 50, 70]).view(-1, 1, 1)
    past = Past.of(Weighted.of(maps), torch.tensor([[HISTORY_DAYS + 1, 7, 2, 1, 0, -7]]))
    fading = np.exp(-6 / np.array([40, 10, 2.5, 1e-9]))
    weekday = np.exp(-6 / 60)
    np.testing.assert_allclose(past.total.flatten(), [*(3 + 2 * fading), 2 * weekday], 1e-6)
    np.testing.assert_allclose(past.weight.flatten(), [*(1 + fading), weekday], 1e-6)
    assert past.square_total.item() == pytest.approx(9 + 4 * fading[0])


@pytest.mark.parametrize("history_days", [7, 60])
def test_a_town_wholly_under_cloud_is_remembered_within_sigma(model, history_days):
    misses, sigmas, peaks = [], [], []
    for seed in range(6):
        truth, seen = town_days(history_days + 1, seed=seed)
        seen[-1][AROUND_TOWN] = np.nan
        maps = fill(model, seen)[0]
        misses.append(abs(maps.no2[TOWN] - truth[-1][TOWN]))
        sigmas.append(maps.sigma[TOWN])
        peaks.append(truth[-1][TOWN])
    assert np.mean(misses) < 0.3 * np.mean(peaks)
    assert 0.5 * np.mean(misses) < np.mean(sigmas) < 0.5 * np.mean(peaks)


def test_a_plume_under_cloud_follows_the_earlier_days_that_began_like_it(model):
    """Each day's plume is a ray in one of two directions, and today only its start is clear."""
    random, (rows, columns) = np.random.default_rng(0), np.ogrid[-32:32, -16:48]
    rays = [4e15 * np.exp(-((rows - x * columns) ** 2) / 8) * (columns > 0) for x in (0.6, -0.6)]
    seen = np.stack([rays[x] for x in random.integers(2, size=60)]) + 1e15
    seen = (seen + random.normal(0, 2e14, seen.shape)).astype("f4")
    network = shipped()
    network.analogues.register_forward_hook(
        lambda _, __, found: replace(found, analogues=0 * found.analogues)
    )
    blind = as_model(network)
    for ray in rays:
        seen[-1] = np.where(columns < 12, ray + 1e15, np.nan)
        misses = [(fill(x, seen).no2[0] - ray - 1e15)[:, 28:] / 1e15 for x in (model, blind)]
        assert np.mean(misses[0] ** 2) < 0.7 * np.mean(misses[1] ** 2)


@settings(max_examples=10)
@given(st.integers(1, 40), st.integers(1, 40))
def test_days_that_equal_their_mean_give_analogues_of_no_anomaly_up_to_every_edge(rows, columns):
    maps = torch.full((20, rows, columns), 3.0)
    history = Weighted.of(maps), torch.arange(20, 0, -1)[None]
    found = Analogues()(Features.of(maps[:1], Past.of(*history)), EarlierDays.of(*history))
    assert found.analogues.shape == (1, 2 * ANALOGUES, rows, columns)
    assert found.analogues[:, :ANALOGUES].abs().max() < 0.01


def test_sigma_allows_for_a_town_only_on_ground_that_was_never_seen(model):
    (network := shipped()).doubts_unseen.fill_(False)
    trusting = as_model(network)
    _, seen = town_days(40)
    seen[-1][AROUND_TOWN] = np.nan
    young, old = (
        fill(model, x).best_sigma / fill(trusting, x).best_sigma for x in (seen[-1:], seen)
    )
    assert young[0][TOWN] > 2.5
    assert np.median(young[0][np.isfinite(seen[-1])]) < 1.1
    assert old.max() < 1.1


def test_a_map_depends_on_no_later_day_no_batch_and_nothing_before_its_window(model):
    _, seen = town_days(model.history_days + 14)
    seen[[4, 12, 20, -9], 9, 9] = 4e16
    together = fill(model, seen, days=12)
    for index in (0, 7, 11):
        alone = fill(model, seen[index + 2 : index + 3 + model.history_days])
        np.testing.assert_allclose(alone.no2[0], together.no2[index], rtol=0, atol=1e12)
        np.testing.assert_allclose(alone.sigma[0], together.sigma[index], rtol=0, atol=1e12)


@settings(max_examples=10)
@given(st.integers(0, 2**16), st.integers(1, 200), st.integers(0, 30))
def test_sums_that_are_carried_forward_equal_those_made_afresh(seed, count, empty_days):
    random = np.random.default_rng(seed)
    maps = random.lognormal(0, 1, (count, 16, 32)).astype("f4")
    maps[random.random(maps.shape) < 0.5] = maps[:empty_days] = np.nan
    maps[count // 3, 3, 3] = 300
    memory = Memory(maps.shape[1:], count)
    for day in maps:
        memory.add(day)
    history = Weighted.of(torch.from_numpy(maps)), torch.arange(count, 0, -1)[None]
    for carried, fresh in zip(memory.past(), vars(Past.of(*history)).values(), strict=True):
        np.testing.assert_allclose(carried, fresh, rtol=1e-4, atol=1e-4)
    *pooled, ages = memory.earlier_days()
    newest_first, afresh = ages[0, 0].argsort()[:count], vars(EarlierDays.of(*history)).values()
    for carried, fresh in zip(pooled, afresh, strict=False):
        expected = fresh.flip(-2)[..., :HISTORY_DAYS, :]
        np.testing.assert_allclose(carried[..., newest_first, :], expected, rtol=1e-5)


def test_a_run_of_a_year_ends_with_the_map_that_its_last_day_gets_alone(model):
    _, seen = town_days(365, (32, 48))
    seen[100:130, 4:9, 4:9], seen[200:, :, 24:] = 1e17, np.nan
    carried, alone = fill(model, seen, 365)[-1], fill(model, seen)[0]
    np.testing.assert_allclose(carried.best, alone.best, rtol=0, atol=1e11)
    np.testing.assert_allclose(carried.best_sigma, alone.best_sigma, rtol=0, atol=1e11)


@settings(max_examples=10)
@given(st.floats(-1.5, 0.3), st.integers(1, 20))
def test_a_fill_and_its_sigma_scale_with_the_pollution(model, power, days):
    seen, factor = town_days(days)[1], np.float32(10**power)
    plain, scaled = fill(model, seen), fill(model, seen * factor)
    np.testing.assert_allclose(scaled.no2 / factor, plain.no2, rtol=0, atol=2e12)
    np.testing.assert_allclose(scaled.sigma / factor, plain.sigma, rtol=0, atol=2e12)


@given(
    st.tuples(st.integers(1, 4), st.integers(1, 40), st.integers(1, 40)),
    st.sampled_from([0, -1e15, 3e15, 5e16]),
    st.sampled_from([0, 1e15]),
    st.floats(0, 1),
)
def test_any_grid_with_any_gaps_is_filled_near_its_measurements(model, shape, level, noise, gaps):
    random = np.random.default_rng(0)
    no2 = np.where(random.random(shape) < gaps, np.nan, random.normal(level, noise, shape))
    no2[-1, 0, 0] = level
    maps = fill(model, no2.astype("f4"))
    assert np.abs(maps.no2 - level).max() <= 0.5 * abs(level) + 6 * noise + 1e12
    assert (maps.sigma[~maps.observed] > 0).all()


def moved_share(model, seen, wild, first):
    """Gives the share of the fills from that day on which change by over a quarter."""
    plain, changed = (fill(model, x, len(seen) - first) for x in (seen, wild))
    gaps = ~plain.observed & ~changed.observed & np.isfinite(plain.no2)
    assert changed.no2[gaps].min() >= -1e15
    return (abs(changed.no2 - plain.no2) > abs(plain.no2) / 4)[gaps].mean()


@settings(max_examples=8)
@given(st.sampled_from([3e17, 9e18, -5e16]), st.integers(3, 15), st.integers(0, 2**16))
def test_one_wild_cell_hardly_moves_later_fills(model, value, day, seed):
    wild = (seen := town_days(40)[1]).copy()
    wild[day, *np.random.default_rng(seed).choice(np.argwhere(np.isfinite(seen[day])))] = value
    assert moved_share(model, seen, wild, day) < 0.003


def test_wild_cells_do_not_bear_each_other_out(model):
    wild = (seen := town_days(30)[1]).copy()
    wild[[10, 13], 9, 9] = 3e17
    seen[[10, 13], 9, 9] = np.nan
    assert moved_share(model, seen, wild, 14) == 0


def test_a_day_that_is_far_too_high_all_over_is_left_out_of_the_history(model):
    wild, without = (town_days(30)[1] for _ in range(2))
    wild[12] *= 10
    without[12] = np.nan
    assert moved_share(model, without, wild, 13) < 0.003


@pytest.mark.parametrize("is_local", [True, False])
def test_only_newer_weights_judge_a_day_region_by_region(is_local):
    highs, level = RecentHighs((256, 256), is_local), np.full((256, 256), 2, "f4")
    highs.remember(level)
    level[:96, :96] = 11
    weight = highs.remember(level) * np.ones_like(level)
    assert (weight[0, 0], weight[-1, -1]) == (0 if is_local else 1, 1)


def test_a_new_plume_reaches_into_gaps_and_drives_no_fill_far_below_zero(model):
    _, seen = town_days(20)
    seen[-1, 4:9, 4:9], seen[-1, 2:12, 9:16] = 1e17, np.nan
    maps = fill(model, seen)[0]
    assert maps.no2[6, 9] > 2e16
    assert maps.no2[~maps.observed].min() >= -1e15


def test_a_plume_that_lasts_is_remembered(model):
    _, seen = town_days(40)
    seen[10:, 4:9, 4:9] = 1e17
    seen[-1, :16, :16] = np.nan
    assert fill(model, seen).no2[0, 6, 6] > 5e16


def test_weights_of_the_first_format_are_not_made_robust_and_have_no_best_estimate():
    path = next(Path(__file__).parents[2].glob("released/0.1.0/home/models/history-*"))
    network, (_, seen) = registry.load_network(path), town_days(20)
    old = as_model(network)
    network.is_robust.fill_(True)
    robust, maps = as_model(network), fill(old, seen)
    assert (old.history_days, old.margin_cells) == (HISTORY_DAYS, None)
    assert not network.doubts_unseen
    np.testing.assert_array_equal(maps.best, maps.no2)
    np.testing.assert_allclose(maps.no2, fill(robust, seen).no2, rtol=0, atol=1e12)
    seen[-2, 9, 9], seen[-1, 5:14, 5:14] = 3e17, np.nan
    assert abs(fill(old, seen).no2[0, 9, 9]) > 3 * abs(fill(robust, seen).no2[0, 9, 9])


def test_weights_of_the_second_format_ignore_all_that_came_later(model):
    later = ("has_best", "doubts_unseen", "quality_stem", "measured_head", "analogue", "is_local")
    stored = {x: y for x, y in shipped().state_dict().items() if not x.startswith(later)}
    (network := Corrector()).load_state_dict(stored)
    old, seen = as_model(network), town_days(model.history_days + 1)[1]
    assert (old.is_robust, old.has_best, network.doubts_unseen) == (True, False, False)
    plain = fill(old, seen)
    network.analogues.out.bias.data += 1
    stated = complete(as_model(network), Measurements(seen, abs(seen), np.ones_like(seen)), None)
    np.testing.assert_allclose(stated.no2, plain.no2, rtol=0, atol=1e11)


@pytest.mark.parametrize("instrument", [GOME2, SimulatedInstrument((1, 1), 0.5, 0.1)], ids=str)
def test_the_best_estimate_is_nearer_the_truth_than_the_measurements(model, instrument):
    truth, cloudy = town_days(40)
    clear, random = torch.tensor(truth + 0 * cloudy) / 1e15, np.random.default_rng(0)
    seen = 1e15 * torch.cat([through_footprints(x[None, None], random, instrument) for x in clear])
    maps = fill(model, seen[:, 0].numpy(), 10)
    np.testing.assert_array_equal(maps.no2[maps.observed], seen[-10:, 0].numpy()[maps.observed])
    for best, plain in ((maps.best, maps.no2), (maps.best_sigma, maps.sigma)):
        np.testing.assert_array_equal(best[~maps.observed], plain[~maps.observed])
    raw, best = ((x - truth[-10:])[maps.observed] / 1e15 for x in (maps.no2, maps.best))
    assert np.mean(best**2) < 0.5 * np.mean(raw**2)
    assert np.mean(abs(best) < 1.645 * maps.best_sigma[maps.observed] / 1e15) > 0.85


def test_a_measurement_that_states_a_larger_error_is_trusted_less(model):
    seen = town_days(model.history_days + 1)[1]
    seen[-1] += np.random.default_rng(0).normal(0, 3e14, seen[-1].shape)
    sure, unsure = (
        complete(model, Measurements(seen, np.full_like(seen, x), np.ones_like(seen)), None)
        for x in (1e14, 2e15)
    )
    moved = [abs(x.best - x.no2)[x.observed].mean() for x in (sure, unsure)]
    assert moved[1] > 1.02 * moved[0]


def test_no_prior_can_harm_the_shipped_model(model):
    _, seen = town_days(3)
    rgb = np.random.default_rng(0).random((3, *(4 * x for x in seen.shape[1:])), np.float32)
    holed = np.where(rgb > 0.999, np.float32("nan"), rgb)
    for picture in (rgb, imitate_natural_colour(rgb), holed, rgb * np.nan, rgb * 0):
        with_prior = fill(model, seen, prior=model.reduce_prior(picture))
        np.testing.assert_array_equal(with_prior.no2, fill(model, seen).no2)


@pytest.mark.parametrize("days", [1, 20])
@pytest.mark.parametrize("shape", [(40, 900), (900, 23)])
def test_a_map_does_not_depend_on_the_tiles_even_where_nothing_was_measured(
    model, monkeypatch, days, shape
):
    _, seen = town_days(days, shape)
    far = np.maximum(*np.indices(shape))
    seen[:, (far > 200) if days == 1 else (far > 300) & (far < 650)] = np.nan
    seen[days // 2, far < 250] *= 3
    whole = fill(model, seen)
    monkeypatch.setattr(windows, "_LARGEST_WHOLE_CELLS", 0)
    for side, count in ((192, 5), (320, 3)):
        monkeypatch.setattr(windows, "_LARGEST_CORE_SIDE", side)
        assert len(windows.tiles(shape, model.margin_cells)) == count
        tiled = fill(model, seen)
        np.testing.assert_allclose(tiled.best, whole.best, rtol=0, atol=2e11)
        np.testing.assert_allclose(tiled.best_sigma, whole.best_sigma, rtol=0, atol=2e11)
    assert 0.5e15 < np.median(whole.no2[:, far > 800]) < 3e15


@given(st.integers(1, 5000), st.integers(1, 2000))
def test_tiles_cover_a_grid_once_in_whole_chunks_and_windows_of_bounded_size(model, rows, columns):
    covered = np.zeros((rows, columns), np.uint8)
    for tile in windows.tiles(covered.shape, model.margin_cells):
        covered[tile.core] += 1
        assert tile.cells < 1.2e6
        assert not any(side.start % 64 for side in tile.core)
        assert not any(side.start % 16 for side in tile.with_margin)
    assert (covered == 1).all()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
def test_cuda_agrees_with_the_cpu(model):
    _, seen = town_days(20)
    on_cpu = fill(as_model(shipped(), torch.device("cpu")), seen)
    np.testing.assert_allclose(fill(model, seen).no2, on_cpu.no2, rtol=0, atol=1e12)
