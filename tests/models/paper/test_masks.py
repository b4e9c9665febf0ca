from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from models.errors import ModelError
from models.paper import amplifier
from models.paper.examples import PaperRecipe
from models.paper.mask_kinds import MaskKind, describe, kinds_of
from models.paper.masks import generate, make_bank, passes_filter, train_generator
from tests.support.series import checkpoint, series

Y, X = np.indices((64, 64)) - 32


def blobs(random, count, size, share):
    noise = ndimage.gaussian_filter(random.normal(size=(count, 64, 64)), (0, size, size))
    return noise > np.quantile(noise, 1 - share, (1, 2), keepdims=True)


def edge(angle, offset):
    return X * np.cos(angle) + Y * np.sin(angle) > offset


@pytest.fixture(scope="module")
def real():
    random = np.random.default_rng(0)
    return {
        MaskKind.CLOUD: blobs(random, 200, 4, 0.5) | blobs(random, 200, 1, 0.1),
        MaskKind.SWATH_EDGE: np.stack([edge(0, x) for x in random.uniform(-15, 15, 200)])
        | blobs(random, 200, 1, 0.15),
        MaskKind.SCATTERED: blobs(random, 200, 1, 0.15),
    }


class Replaying(torch.nn.Module):
    """Draws real masks: of the kind asked for half the time, and otherwise nothing."""

    def __init__(self, real):
        super().__init__()
        self.real = real

    def forward(self, kinds, random):
        masks = random.choice(self.real[MaskKind(int(kinds[0]))], len(kinds))
        return torch.from_numpy(masks * random.integers(2, size=(len(kinds), 1, 1)))[
            :, None
        ].float()


def test_each_kind_is_known_by_its_shape(real):
    for kind, masks in real.items():
        assert (kinds_of(masks) == kind).mean() > 0.9


@given(st.floats(0, 2 * np.pi), st.floats(-15, 15))
def test_a_straight_edge_is_found_at_any_angle(angle, offset):
    assert kinds_of(edge(angle, offset)[None]) == [MaskKind.SWATH_EDGE]


def test_gap_share_and_patch_sizes():
    mask = np.zeros((1, 64, 64), bool)
    mask[0, :32, :31], mask[0, 40:44, 40:44], mask[0, 60:, :4] = True, True, True
    assert describe(mask) == {
        "count": 1,
        "gap_share": [0.25] * 3,
        "patches": [3] * 3,
        "patch_cells": [992] * 3,
    }


def test_the_filter_discards_what_is_empty_noise_or_of_another_kind(real):
    clouds, noise = real[MaskKind.CLOUD], np.random.default_rng(0).random((64, 64)) < 0.7
    poor = [
        np.zeros_like(noise),
        np.ones_like(noise),
        noise,
        X**2 + Y**2 < 400,
        real[MaskKind.SCATTERED][0],
    ]
    assert not passes_filter(np.stack(poor), MaskKind.CLOUD, clouds).any()
    assert passes_filter(clouds, MaskKind.CLOUD, clouds).mean() > 0.9


def test_generation_goes_on_until_the_kinds_are_equal(real):
    masks, passed = generate(Replaying(real), real, 150, seed=0)
    for kind in MaskKind:
        assert len({mask.tobytes() for mask in masks[kind]}) == len(masks[kind]) == 150
        assert (kinds_of(masks[kind]) == kind).all()
        assert passed[kind] < 0.5


def test_a_kind_that_seldom_passes_sets_the_number_of_all(real, monkeypatch):
    monkeypatch.setattr(amplifier, "_MOST_DRAWN_PER_CLASS", 1000)
    few = Replaying(real | {MaskKind.SCATTERED: real[MaskKind.SCATTERED][:30]})
    (count,) = {len(each) for each in generate(few, real, 100, seed=0)[0].values()}
    assert 20 <= count <= 30
    with pytest.raises(ModelError, match="only 0 of 1024 generated swath edge.*--masks real"):
        generate(
            Replaying(real | {MaskKind.SWATH_EDGE: real[MaskKind.CLOUD][:1]}), real, 100, seed=0
        )


def test_the_generator_learns_each_kinds_gap_share_and_varies(real, tmp_path):
    generator = train_generator(real, 150, 0, checkpoint(tmp_path))
    for kind, like in real.items():
        with torch.inference_mode():
            drawn = (
                generator(torch.full((100,), kind), np.random.default_rng(0))[:, 0].round().numpy()
            )
        assert drawn.mean() == pytest.approx(like.mean(), abs=0.1)
        assert drawn.std(0).mean() > like.std(0).mean() / 3, "it draws one mask over and over"


def test_a_kind_that_the_series_lacks_leaves_the_others_their_own_masks(real):
    class ByPosition(Replaying):
        def forward(self, labels, random):
            return super().forward(torch.tensor(list(self.real))[labels], random)

    del (real := dict(real))[MaskKind.CLOUD]
    masks, _ = generate(ByPosition(real), real, 50, seed=0)
    assert {kind: set(kinds_of(x)) for kind, x in masks.items()} == {x: {x} for x in real}


def test_real_masks_are_the_damaged_tiles_gaps(tmp_path):
    data, recipe = series(), PaperRecipe(masks="real")
    tiles = {np.isnan(day[:, x : x + 64]).tobytes() for day in data.no2 for x in range(9)}
    assert {
        mask.tobytes() for mask in make_bank([data], recipe, checkpoint(tmp_path)).masks
    } <= tiles
    with pytest.raises(ModelError, match="too few gaps"):
        make_bank([replace(data, no2=np.ones_like(data.no2))], recipe, checkpoint(tmp_path))
