from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from models.errors import ModelError
from models.paper.examples import Examples, Sampler
from models.scoring import hide
from models.training.series import Series, spool, training_part
from tests.support.series import SHAPE, series
from tests.support.simulated import field

MASKS = np.isnan(series().no2[:, :, :64])


def test_later_days_and_a_block_of_ground_are_held_out():
    part = training_part(series(gaps=0))
    assert len(part.no2) == 27
    never_seen = part.tiles(range(27), np.s_[:, :]).isnan().all(0)[0]
    assert never_seen[16:37, 14:28].all()
    assert never_seen.sum() == 21 * 14
    np.testing.assert_array_equal(
        part.tiles([0], np.s_[9:40, 20:]).isnan()[0, 0], never_seen[9:40, 20:]
    )


@pytest.mark.parametrize("as_gome2", [False, True])
def test_no_cell_is_both_seen_and_scored(as_gome2):
    examples = Sampler(series(), MASKS).draw(4, as_gome2, np.random.default_rng(0))
    assert examples.seen.isfinite().any()
    assert examples.hidden.isfinite().any()
    assert not (examples.seen.isfinite() & examples.hidden.isfinite()).any()
    assert examples.seen.shape == (4, 1, 64, 64)
    assert examples.prior.shape == (1, 3, 256, 256)


@given(st.integers(0, 99), st.integers(0, 6), st.integers(0, 9))
def test_exactly_the_hidden_cells_out_of_a_footprints_reach_are_scored(seed, rows, columns):
    no2, cover = field(seed, (30, 40)), np.isnan(field(seed + 1, (30, 40), 0.6))
    seen, truth = hide(no2, cover, (rows, columns))
    np.testing.assert_array_equal(seen, np.where(cover, np.nan, no2))
    apart = abs(np.argwhere(np.isfinite(no2))[:, None] - np.argwhere(np.isfinite(seen)))
    out_of_reach = (apart > (rows, columns)).any(2).all(1)
    np.testing.assert_array_equal(np.isfinite(truth[np.isfinite(no2)]), out_of_reach)


def test_ground_that_varies_is_drawn_more_often():
    no2 = np.random.default_rng(0).normal(1, 0.1, (12, 64, 256)).astype("f4")
    no2[..., 192:] *= 30
    sampler, random = Sampler(Series(no2, None, 0.25), MASKS), np.random.default_rng(0)
    polluted = [sampler.draw(2, False, random).seen.nan_to_num().max() > 9 for _ in range(100)]
    assert 0.7 < np.mean(polluted) < 1


def test_a_series_is_read_from_its_file(tmp_path):
    days = [field(seed, SHAPE) for seed in range(10)]
    no2 = spool(iter(days), tmp_path)
    assert isinstance(no2.base, np.memmap)
    np.testing.assert_array_equal(no2, days)
    assert not list(tmp_path.iterdir())


def test_the_checksum_follows_the_values_the_prior_and_the_hold_out():
    data = series()
    variants = [data, replace(data, no2=data.no2[::-1]), series(False), training_part(data)]
    assert len({each.checksum() for each in variants}) == 4
    assert data.checksum() == series().checksum()


def test_series_that_cannot_teach_are_refused(monkeypatch):
    monkeypatch.setattr("models.paper.examples._TRIES", 20)
    with pytest.raises(ModelError, match="16 x 16 cells"):
        Series(np.zeros((10, 15, 99), "f4"), None, 0.1)
    with pytest.raises(ModelError, match="too few large gaps"):
        Sampler(series(footprint_cells=(30, 30)), MASKS).draw(4, False, np.random.default_rng(0))


def test_a_disguised_tile_mostly_keeps_its_prior_over_its_own_ground():
    ground = torch.arange(16.0).view(1, 1, 4, 4)
    random = np.random.default_rng(0)
    drawn = [Examples(ground, -ground, ground).disguised(random) for _ in range(400)]
    assert all(torch.equal(x.seen, -x.hidden) for x in drawn)
    assert len({x.seen[0, 0, 0, 0].item() for x in drawn}) == 4
    assert np.mean([torch.equal(x.seen, x.prior) for x in drawn]) == pytest.approx(0.8, abs=0.05)
