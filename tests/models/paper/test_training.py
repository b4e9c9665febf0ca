from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
import torch

from models.errors import ModelError
from models.paper.discriminator import Convolution, DiscriminatorOptimiser, resnet18
from models.paper.examples import PaperRecipe, Sampler
from models.paper.model import PaperModel, PaperNetworks
from models.paper.training import (
    Phase,
    Prediction,
    adversarial_loss,
    discriminator_loss,
    fit,
    schedule,
)
from models.training import checkpoint as checkpoints
from models.training.series import training_part
from models.training.validation import validate
from tests.support.series import checkpoint, series

RECIPE = PaperRecipe(
    steps=6, seed=1, pretraining_steps=2, places_per_step=2, days_per_place=2, judged_per_step=2
)


def trained(sampler, recipe, checkpoint):
    torch.manual_seed(recipe.seed)
    return fit(PaperNetworks(), resnet18(), [sampler], recipe, checkpoint)


def sampler(data):
    return Sampler(data, np.isnan(data.no2[:, :, :64]))


def same(one, other):
    return all(torch.equal(x, other.state_dict()[name]) for name, x in one.state_dict().items())


def attempt(networks):
    places = [sampler(series()).draw(4, x, np.random.default_rng(0)) for x in (False, True)]
    return Prediction.of(networks, places, np.zeros(8, bool))


def test_training_lowers_the_error_on_later_days(tmp_path):
    data = series(with_prior=False)

    def error(steps):
        recipe = PaperRecipe(steps, 0, 0, 0, places_per_step=2, days_per_place=4)
        networks = trained(sampler(training_part(data)), recipe, checkpoint(tmp_path, str(steps)))
        return validate(PaperModel(networks), data, False)["later days"]["mse"]

    assert error(80) < 0.7 * error(1)


def test_the_three_phases_come_in_order_and_every_recipe_has_the_same_updates():
    phases = [phase for phase, _ in schedule(PaperRecipe(steps=500))]
    assert phases == [Phase.COMPLETOR] * 100 + [Phase.DISCRIMINATOR] * 100 + [Phase.BOTH] * 400
    alone = schedule(PaperRecipe(steps=500, adversarial_weight=0))
    assert alone == [(Phase.COMPLETOR, done) for done in range(500)]
    updates = [
        x for phase, x in schedule(PaperRecipe(steps=500)) if phase is not Phase.DISCRIMINATOR
    ]
    assert updates == list(range(500))


def test_the_discriminator_is_resnet18():
    # torchvision's has 11,689,512, with three channels in and a thousand classes out.
    expected = 11_689_512 - 64 * 7 * 7 - 999 * 513
    assert sum(x.numel() for x in resnet18().parameters()) == expected


def test_real_and_completed_tiles_differ_only_in_the_scored_cells():
    tried = attempt(PaperNetworks())
    real, completed = tried.real_and_completed(8)
    assert real.isfinite().all()
    assert torch.equal(real[:, :1] != completed[:, :1], tried.truth.isfinite())
    assert torch.equal(real[:, 1], completed[:, 1])


def test_no_gradient_goes_from_the_discriminators_prior_to_the_reducer():
    networks = PaperNetworks()
    _, completed = attempt(networks).real_and_completed(4)
    completed[:, 1].sum().backward()
    assert not any(x.grad is not None and x.grad.any() for x in networks.reducer.parameters())


def test_the_discriminator_learns_to_tell_real_from_completed():
    torch.manual_seed(0)
    discriminator = resnet18()
    real, completed = (x.detach() for x in attempt(PaperNetworks()).real_and_completed(4))
    optimiser = DiscriminatorOptimiser(discriminator)
    for _ in range(25):
        optimiser.step(loss := discriminator_loss(discriminator, real, completed))
    assert loss < 0.1
    assert adversarial_loss(discriminator, completed) > 1 + adversarial_loss(discriminator, real)


def test_rounded_kernels_learn_exactly_as_plain_sgd_does():
    plain = resnet18().to(memory_format=torch.channels_last)
    sgd = torch.optim.SGD(plain.parameters(), 0.01, 0.9, fused=True)
    ours, tiles = DiscriminatorOptimiser(rounded := deepcopy(plain)), torch.rand(2, 2, 2, 64, 64)
    for _ in range(3):
        ours.step(discriminator_loss(rounded, *tiles))
        sgd.zero_grad()
        discriminator_loss(plain, *tiles).backward()
        sgd.step()
    assert all(map(torch.equal, ours.parts[0], plain.parameters(), strict=True))


def test_the_adversarial_loss_reaches_the_weights(tmp_path):
    alone, judged = (
        trained(
            sampler(series()), replace(RECIPE, adversarial_weight=x), checkpoint(tmp_path, str(x))
        )
        for x in (0, 0.01)
    )
    assert not same(alone, judged)


@pytest.mark.skipif(torch.cuda.is_available(), reason="CUDA's kernels are not deterministic")
@pytest.mark.parametrize("stop", [3, 7], ids=["in the second phase", "in the third"])
def test_an_interrupted_run_resumes_to_the_same_weights(tmp_path, monkeypatch, stop):
    whole = trained(sampler(series()), RECIPE, checkpoint(tmp_path / "whole"))
    monkeypatch.setattr(checkpoints, "_STEPS_BETWEEN_SAVES", stop)

    def interrupt(stage, done, total):
        if done == stop:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        trained(sampler(series()), RECIPE, checkpoint(tmp_path, on_step=interrupt))
    steps = []
    resuming = checkpoint(tmp_path, on_step=lambda _, done, total: steps.append(done))
    assert same(trained(sampler(series()), RECIPE, resuming), whole)
    assert steps == list(range(stop, 9))


def test_another_runs_checkpoint_is_not_resumed(tmp_path, caplog):
    recipe = replace(RECIPE, adversarial_weight=0)
    first = trained(sampler(series()), recipe, checkpoint(tmp_path, "one"))
    second = trained(sampler(series()), replace(recipe, seed=2), checkpoint(tmp_path, "other"))
    assert not same(first, second)
    assert "starts afresh" in caplog.text


def test_a_checkpoint_with_one_changed_byte_is_not_resumed(tmp_path):
    layer = torch.nn.Linear(100, 100)
    list(checkpoint(tmp_path).steps("A", 1, [layer]))
    content = bytearray((tmp_path / "A.pt").read_bytes())
    content[len(content) // 2] ^= 1
    (tmp_path / "A.pt").write_bytes(content)
    with pytest.raises(ModelError, match="A.pt is damaged"):
        list(checkpoint(tmp_path).steps("A", 1, [layer]))


def test_a_damaged_checkpoint_and_a_run_that_diverges_are_explained(tmp_path):
    (tmp_path / "Completor.pt").write_text("junk")
    with pytest.raises(ModelError, match="Completor.pt is damaged"):
        trained(sampler(series()), RECIPE, checkpoint(tmp_path))
    with pytest.raises(ModelError, match="diverged"):
        trained(
            sampler(series()),
            replace(RECIPE, adversarial_weight=np.nan),
            checkpoint(tmp_path / "a"),
        )


@pytest.mark.parametrize(("size", "stride", "cells"), [(3, 1, 2), (3, 2, 8), (1, 2, 4), (3, 2, 3)])
def test_the_discriminators_matrix_product_is_a_convolution(size, stride, cells):
    layer, maps = (
        Convolution(5, 7, size, stride, size // 2, bias=False),
        torch.rand(3, 5, cells, cells),
    )
    torch.testing.assert_close(layer(maps), torch.nn.Conv2d.forward(layer, maps))
