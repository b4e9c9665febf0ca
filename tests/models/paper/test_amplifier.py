import numpy as np
import torch
from torch.nn import functional

from models.paper import amplifier
from models.paper.amplifier import Discriminator, Generator, draw_until, train_gan
from tests.support.series import checkpoint


def test_doubling_is_a_convolution_of_the_enlarged_picture():
    layer, features = amplifier._Doubling(3, 2), torch.randn(2, 3, 5, 5)
    larger = functional.pad(functional.interpolate(features, scale_factor=2), [1] * 4, "replicate")
    expected = functional.conv2d(larger, layer.weight.flip(2, 3), layer.bias)
    torch.testing.assert_close(layer(features), expected)


def test_the_discriminator_judges_every_cell_of_every_picture(tmp_path, monkeypatch):
    """Each cell holds its own number, so that one which is cropped away is missed."""
    cells, seen = np.arange(64**2, dtype=np.float32).reshape(1, 1, 64, 64), []
    forward = Discriminator.forward

    def watched(self, pictures, labels):
        seen.append(pictures[0].detach().cpu())
        return forward(self, pictures, labels)

    monkeypatch.setattr(Discriminator, "forward", watched)
    train_gan([cells], 6, 0, checkpoint(tmp_path), "GAN")
    real = seen[::3]
    assert [len(picture.unique()) for picture in real] == [64**2] * 6
    assert len({picture[0, 0, 0].item() for picture in real}) > 1, "its corner never moves"


def test_it_learns_to_draw_and_to_name_each_class_however_rare(tmp_path):
    random = np.random.default_rng(0)
    colours = np.array([[0.8, 0.3, 0.3], [0.3, 0.3, 0.8]])
    real = [
        (colour[:, None, None] + random.normal(0, 0.05, (count, 3, 64, 64))).astype(np.float32)
        for colour, count in zip(colours, (100, 2), strict=True)
    ]
    generator, discriminator = train_gan(real, 60, 0, checkpoint(tmp_path), "GAN")
    with torch.inference_mode():
        for label, colour in enumerate(colours):
            labels = torch.full((2,), label)
            drawn = generator(labels.repeat(8), random).mean((0, 2, 3))
            np.testing.assert_allclose(drawn, colour, atol=0.12)
            _, logits = discriminator(torch.from_numpy(real[label][:2]), labels)
            assert (logits.softmax(1)[:, label] > 0.9).all()


def test_a_repeat_is_not_counted(monkeypatch):
    monkeypatch.setattr(amplifier, "_MOST_DRAWN_PER_CLASS", 500)
    kept, drawn = draw_until(2, Generator(1, 1).eval(), 0, np.zeros_like, seed=0)
    assert (len(kept), drawn) == (1, 512)
