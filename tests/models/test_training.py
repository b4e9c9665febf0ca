from dataclasses import replace

import numpy as np
import pytest
import torch

from models.errors import ModelError
from models.paper.model import PaperModel
from models.training import loop
from models.training.examples import Series, draw
from models.training.loop import Recipe, train
from models.training.validation import training_part, validate
from tests.support.files import field

SHAPE = (64, 72)
RECIPE = Recipe(steps=6, seed=1, gome2_share=0.5, places_per_step=2, days_per_place=2)


def series(with_prior=True, gaps=0.4):
    no2 = np.stack([field(seed, SHAPE, gaps) for seed in range(30)])
    prior = np.random.default_rng(0).random((3, 4 * SHAPE[0], 4 * SHAPE[1]), np.float32)
    return Series.of(no2, prior if with_prior else None, 0.25)


def same(one, other):
    return all(torch.equal(x, other.state_dict()[name]) for name, x in one.state_dict().items())


def test_training_lowers_the_error_on_later_days(tmp_path):
    data = series(with_prior=False)

    def error(steps):
        recipe = Recipe(steps, 0, 0, places_per_step=2)
        networks = train(training_part(data), recipe, tmp_path / str(steps), lambda _: None)
        return validate(PaperModel(networks), data)["later days"]["mse"]

    assert error(200) < 0.85 * error(1)


@pytest.mark.skipif(torch.cuda.is_available(), reason="CUDA's kernels are not deterministic")
def test_an_interrupted_run_resumes_to_the_same_weights(tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "_CHECKPOINT_STEPS", 2)

    def interrupt(done):
        if done == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(series(), RECIPE, tmp_path / "a", interrupt)
    steps = []
    resumed = train(series(), RECIPE, tmp_path / "a", steps.append)
    assert steps == [3, 4, 5, 6]
    assert same(resumed, train(series(), RECIPE, tmp_path / "b", lambda _: None))
    assert not same(resumed, train(series(), replace(RECIPE, seed=2), tmp_path / "a", steps.append))
    assert steps[4] == 1


def test_later_days_and_a_block_of_ground_are_held_out():
    part = training_part(series(gaps=0))
    assert len(part.no2) == 27
    never_seen = part.no2.isnan().all(0)[0]
    assert never_seen[16:37, 14:28].all()
    assert never_seen.sum() == 21 * 14


@pytest.mark.parametrize("as_gome2", [False, True])
def test_no_cell_is_both_seen_and_scored(as_gome2):
    examples = draw(series(), 4, as_gome2, np.random.default_rng(0))
    assert examples.seen.isfinite().any()
    assert examples.hidden.isfinite().any()
    assert not (examples.seen.isfinite() & examples.hidden.isfinite()).any()
    assert examples.prior.shape == (1, 3, 256, 256)


def test_series_that_cannot_teach_are_refused():
    with pytest.raises(ModelError, match="10 measured days"):
        Series.of(field()[None], None, 0.1)
    with pytest.raises(ModelError, match="too few gaps"):
        draw(series(gaps=0), 4, False, np.random.default_rng(0))
