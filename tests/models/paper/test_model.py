import numpy as np
import pytest
import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from models import registry
from models.interface import Measurements, complete
from models.paper.model import NO_PRIOR, PaperModel, PaperNetworks, scale
from tests.support.simulated import field

TOLERANCE = 1e12


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr("models.windows._BLOCK_CELLS", 384)


@pytest.fixture(scope="module")
def networks():
    shipped = PaperNetworks().eval()
    shipped.load_state_dict(safetensors.torch.load_file(registry.find("paper")))
    return shipped


@pytest.fixture(scope="module")
def model(networks):
    return PaperModel(networks, torch.device("cpu"))


def fill(model, *fields, prior=None):
    no2 = np.stack(fields)
    return complete(model, Measurements(no2, no2 * np.nan, np.ones_like(no2)), prior)


def picture(rows, columns):
    return np.random.default_rng(0).random((3, 4 * rows, 4 * columns), np.float32)


def test_the_layers_are_the_papers(networks):
    def layers(*modules):
        found = (x for module in modules for x in module.modules())
        return " ".join(
            f"{'T' * x.transposed}{x.kernel_size[0]}/{x.stride[0]}/{x.out_channels}"
            + f"d{x.dilation[0]}" * (x.dilation[0] > 1)
            for x in found
            if isinstance(x, nn.Conv2d | nn.ConvTranspose2d)
        )

    assert layers(networks.reducer) == "5/1/16 3/2/32 3/1/64 3/2/32 3/1/1"
    assert layers(networks.completor.encoder, networks.completor.decoder) == (
        "5/1/16 3/2/32 3/1/64 3/2/64 3/1/64d2 3/1/64d3 3/1/64 T4/2/32 3/1/32 T4/2/16 3/1/8 3/1/1"
    )


@pytest.mark.parametrize("scattered", [False, True])
def test_tiles_leave_no_seams(networks, model, scattered, small_blocks):
    """Windows give what the unfused networks give on the whole map at once."""
    no2 = field(shape=(400, 520))
    if scattered:
        no2 = field(shape=(400, 520), gaps=0)
        no2[64:128, 128:192] = no2[370:395, 370:400] = no2[:5, 500:] = np.nan
    with torch.no_grad():
        scaled = scale(torch.from_numpy(no2)[None, None] / 1e15)
        outputs = networks.completor(scaled.network_input(torch.tensor(NO_PRIOR)))
        value, sigma = (each[0, 0].numpy() * 1e15 for each in scaled.restore(*outputs))
    maps, gaps = fill(model, no2), np.isnan(no2)
    assert abs(maps.no2[0] - value)[gaps].max() < TOLERANCE / 10
    assert abs(maps.sigma[0] - sigma)[gaps].max() < TOLERANCE / 10


def test_the_reduced_prior_has_no_seams(networks, model, small_blocks):
    rgb = picture(40, 400)
    rgb[:, :8, :8] = np.nan
    with torch.no_grad():
        whole = networks.reduce(torch.from_numpy(rgb)[None])[0, 0].numpy()
    reduced = model.reduce_prior(rgb)
    np.testing.assert_allclose(reduced, whole, atol=1e-3)
    assert (reduced == NO_PRIOR).sum() == 4


def test_only_damaged_tiles_are_run():
    windows, networks = [], PaperNetworks().eval()
    networks.completor.register_forward_pre_hook(
        lambda _, inputs: windows.append(tuple(inputs[0].shape))
    )
    model = PaperModel(networks)
    healthy = field(shape=(384, 384), gaps=0)
    damaged = healthy.copy()
    damaged[130:140, 130:140] = np.nan
    fill(model, healthy, damaged, healthy * np.nan, damaged)
    assert windows == 2 * [(1, 3, 64 + 2 * 48, 64 + 2 * 48)]


def test_a_map_does_not_depend_on_its_batch(model):
    alone, together = fill(model, field(2)), fill(model, field(1), field(2), 50 * field(3))
    assert abs(alone.no2[0] - together.no2[1]).max() < TOLERANCE


def test_the_prior_is_used(model):
    reduced = model.reduce_prior(picture(*field().shape))
    assert abs(fill(model, field(), prior=reduced).no2 - fill(model, field()).no2).max() > TOLERANCE


def test_the_fill_scales_with_the_pollution(model):
    low, high = fill(model, 2 * field()), fill(model, 20 * field())
    np.testing.assert_allclose(high.no2, 10 * low.no2, atol=10 * TOLERANCE)


@given(st.integers(1, 140), st.integers(1, 140), st.floats(0, 1), st.floats(-5e15, 1e17))
def test_any_size_and_coverage_is_completed(model, rows, columns, share, level):
    random = np.random.default_rng(rows)
    no2 = np.where(random.random((rows, columns)) < share, level, np.nan).astype(np.float32)
    no2[0, 0] = level
    maps = fill(model, no2)
    assert abs(maps.no2 - level).max() < 5 * max(abs(level), 1e15)
    assert (maps.sigma[~maps.observed] > 0).all()
    assert np.isfinite(maps.sigma[~maps.observed]).all()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
def test_cuda_is_chosen_and_agrees_with_the_cpu(networks, model):
    torch.cuda.reset_peak_memory_stats()
    on_gpu, before = PaperModel(networks), torch.cuda.memory_allocated()
    assert abs(fill(on_gpu, field()).no2 - fill(model, field()).no2).max() < TOLERANCE
    assert torch.cuda.max_memory_allocated() > before
