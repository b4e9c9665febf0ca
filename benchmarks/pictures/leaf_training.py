"""Makes more pictures of each class of leaves, and trains the classifier."""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor, nn

from benchmarks.pictures.files import Bytes, PictureError
from benchmarks.pictures.leaf_pictures import SIDE_PIXELS, Classes
from benchmarks.pictures.runs import as_input, relit, shares_of_rate
from models.device import best_device
from models.interface import Floats
from models.paper.amplifier import Discriminator, draw_until, train_gan
from models.training.checkpoint import Checkpoint
from models.training.optimiser import CompletorOptimiser, Rates

_WIDTHS = (3, 16, 32, 48, 64, 96)
_BATCH = 32
_RATES = Rates(muon=0.01, adam=0.01, muon_momentum=0.9)
_SMOOTHING = 0.1
_AT_ONCE = 256


class Classifier(nn.Module):
    """Has five convolutions, as in the paper."""

    def __init__(self, classes: int) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for inputs, outputs in pairwise(_WIDTHS):
            layers.append(nn.Conv2d(inputs, outputs, 3, padding=1, bias=False))
            layers += [nn.MaxPool2d(2)] * (outputs != _WIDTHS[-1])
            layers += [nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)]
        self.convolutions = nn.Sequential(*layers)
        self.head = nn.Linear(_WIDTHS[-1], classes)
        self.to(memory_format=torch.channels_last)

    def forward(self, pictures: Tensor) -> Tensor:
        return self.head(self.convolutions(pictures).amax((2, 3)))


def labelled(classes: Sequence[Bytes]) -> tuple[Bytes, NDArray[np.int64]]:
    return np.concatenate(classes), np.repeat(range(len(classes)), [*map(len, classes)])


def train_classifier(classes: Classes, steps: int, seed: int) -> Classifier:
    (pictures, labels), device = labelled([*classes.values()]), best_device()
    torch.manual_seed(seed)
    network = Classifier(len(classes)).to(device)
    optimiser, random = CompletorOptimiser(network, _RATES), np.random.default_rng(seed)
    for share in shares_of_rate(steps):
        chosen = random.integers(len(labels), size=_BATCH)
        logits = network(as_input(relit(pictures[chosen], random), device))
        truth = torch.tensor(labels[chosen], device=device)
        optimiser.step(
            nn.functional.cross_entropy(logits, truth, label_smoothing=_SMOOTHING), share
        )
    return network.cpu().eval()


@torch.inference_mode()
def classify(network: Classifier, pictures: Bytes) -> NDArray[np.int64]:
    batches = np.split(pictures, range(_AT_ONCE, len(pictures), _AT_ONCE))
    return torch.cat([network(as_input(x, torch.device("cpu"))) for x in batches]).argmax(1).numpy()


def repeated(pictures: Bytes, count: int, random: np.random.Generator) -> Bytes:
    """Repeats all the pictures about equally often, to give `count`."""
    return pictures[np.resize(random.permutation(len(pictures)), count)]


def rotated(picture: Bytes, random: np.random.Generator) -> Bytes:
    """Turns a picture by any angle. Its edge is drawn out into the corners."""
    margin = SIDE_PIXELS // 4
    larger = Image.fromarray(np.pad(picture, [(margin, margin)] * 2 + [(0, 0)], "edge"))
    turned = larger.rotate(random.uniform(0, 360), Image.Resampling.BICUBIC)
    return np.asarray(turned)[margin:-margin, margin:-margin]


def generated(
    classes: Classes, count: int, steps: int, seed: int
) -> tuple[Classes, dict[str, float]]:
    """Returns `count` new pictures of each class, and the share that the filter kept."""
    real = [x.transpose(0, 3, 1, 2) / np.float32(255) for x in classes.values()]
    with TemporaryDirectory() as folder:
        checkpoint = Checkpoint(Path(folder), "leaves", lambda *_: None)
        generator, discriminator = train_gan(real, steps, seed, checkpoint, "GAN")
    made, passed_shares = {}, {}
    for label, name in enumerate(classes):
        keep = partial(filtered, discriminator, label)
        kept, drawn = draw_until(count, generator, label, keep, seed)
        if len(kept) < count:
            raise PictureError(
                f"only {len(kept)} of {drawn} generated pictures of {name} pass the filter, "
                f"and {count} are needed; raise --gan-steps"
            )
        made[name], passed_shares[name] = np.stack(kept[:count]), len(kept) / drawn
    return made, passed_shares


@torch.inference_mode()
def filtered(discriminator: Discriminator, label: int, pictures: Floats) -> Bytes:
    """Discards the less real half, and any that the discriminator puts in another class."""
    realness, logits = discriminator(torch.tensor(pictures), torch.full((len(pictures),), label))
    passes = (realness >= realness.median()) & (logits.argmax(1) == label)
    return (255 * pictures[passes.numpy()].transpose(0, 2, 3, 1)).round().astype(np.uint8)
