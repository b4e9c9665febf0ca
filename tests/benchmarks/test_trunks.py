import pytest
import torch

from benchmarks.trunks import Ablation, ScasDecoder, ScasNet
from models import TILE_CELLS
from models.history.network import WIDTHS, UNet


def decoder(**parts):
    torch.manual_seed(0)
    return ScasDecoder((4, 8), (8, 16), (2, 6, 4), Ablation(**parts)).eval()


def test_every_tap_of_the_trunks_contexts_learns_from_a_training_tile():
    torch.manual_seed(0)
    trunk, tiles = ScasNet(), torch.randn(2, WIDTHS[0], TILE_CELLS, TILE_CELLS)
    result = trunk(tiles)
    assert result.shape == UNet()(tiles).shape
    (result * torch.randn_like(result)).sum().backward()
    for context in trunk.decoder.contexts:
        assert context[0].weight.grad.abs().sum((0, 1)).all()


def test_the_cascade_fuses_the_widest_context_first():
    network, fused = decoder(), []
    for fusion in network.fusions:
        fusion.register_forward_hook(lambda _, __, result: fused.append(result))
    last = torch.randn(1, 8, 15, 15, requires_grad=True)
    network([torch.randn(1, 4, 30, 30), last])
    reached = []
    for result in fused:
        (gradient,) = torch.autograd.grad(result[..., 7, 7].sum(), last, retain_graph=True)
        reached.append((gradient[0, :, 7, 7:].abs().sum(0) > 0).nonzero().ravel().tolist())
    assert reached == [[0, 4, 6], [0, 2, 4, 6]]


@pytest.mark.parametrize("refinement", [True, False])
def test_only_refinement_brings_back_the_shallow_layers_detail(refinement):
    network, last = decoder(refinement=refinement), torch.randn(1, 8, 8, 8)
    one, other = (network([torch.randn(1, 4, 16, 16), last]) for _ in range(2))
    assert (one.shape[-1], one.equal(other)) == ((16, False) if refinement else (8, True))
