"""ScasNet on its own task: labelling aerial pictures. docs/other-papers.md gives the method."""

import json
from argparse import Namespace
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from numpy.typing import NDArray
from PIL import Image

from benchmarks.pictures.aerial_networks import DECODERS, ENCODER, Labeller, load_encoder
from benchmarks.pictures.aerial_scenes import (
    UNLABELLED,
    Part,
    pixels_of_classes,
    read_scenes,
    split,
)
from benchmarks.pictures.aerial_training import segment, train_labeller
from benchmarks.pictures.command import SHARED, make_parser, model_and_pictures, parse, plain_errors
from benchmarks.pictures.files import PictureError, read_colour, save_model, saved_model
from benchmarks.pictures.runs import confusion_of, identity_of, percent, print_rows, run_all

DUBAI = SHARED / "aerial.zip"
DUBAI_CLASSES = ("building", "bare land", "road", "vegetation", "water")
ARMS = {
    "encoder": "Encoder alone",
    "parallel": "Parallel contexts",
    "cascaded": "Cascaded contexts",
    "refinement": "Cascaded, with refinement",
    "correction": "With residual correction too (ScasNet)",
    "unet": "U-Net",
}
STEPS, SEEDS = 240, 3
QUICK_STEPS = 40

# The colours of a mask. The last, for unlabelled pixels, is white.
_PALETTE = np.resize(
    colormaps["tab10"]([3, 5, 1, 2, 0, 4, 6, 7, 8, 9], bytes=True)[:, :3], (256, 3)
)
_PALETTE[UNLABELLED] = 255
_SCENES_DRAWN = 3


@dataclass(frozen=True)
class Comparison:
    training: list[Part]
    test: list[Part]
    classes: list[str]
    architecture: str
    encoder_weights: dict[str, np.ndarray]
    steps: int


def run_arm(comparison: Comparison, arm: str, seed: int, out: Path) -> list[list[int]]:
    """Trains one network, and returns its confusion matrix. The first seed's network is saved."""
    count = len(comparison.classes)
    torch.manual_seed(seed)
    network = Labeller(comparison.architecture, arm, count)
    weights = comparison.encoder_weights
    network.encoder.load_state_dict({name: torch.tensor(x) for name, x in weights.items()})
    train_labeller(network, comparison.training, comparison.steps, seed)
    if seed == 0:
        facts = {"architecture": comparison.architecture, "arm": arm, "classes": comparison.classes}
        save_model(network, out / f"{arm}.safetensors", "aerial", **facts)
    confusion = np.zeros((count, count), int)
    for part in comparison.test:
        scored = part.mask != UNLABELLED
        confusion += confusion_of(part.mask[scored], segment(network, part.picture)[scored], count)
    return confusion.tolist()


def load_labeller(path: Path) -> tuple[Labeller, list[str]]:
    with saved_model(path, "aerial") as (facts, weights):
        network = Labeller(facts["architecture"], facts["arm"], len(facts["classes"]))
        network.load_state_dict(weights)
        return network.eval(), facts["classes"]


def iou_of(confusions: NDArray[np.int64]) -> NDArray[np.float64]:
    """Gives (seeds, classes), for the classes that the test scenes have."""
    right, true, found = confusions.diagonal(0, 1, 2), confusions.sum(2), confusions.sum(1)
    present = true[0] > 0
    return right[:, present] / (true + found - right)[:, present]


def print_scores(confusions: Mapping[str, NDArray[np.int64]], classes: Sequence[str]) -> None:
    rows, means = [], {}
    for arm, of_seeds in confusions.items():
        iou = iou_of(of_seeds)
        f1 = 2 * iou / (1 + iou)
        pairs = [
            f"{100 * a:.1f} / {100 * b:.1f}" for a, b in zip(f1.mean(0), iou.mean(0), strict=True)
        ]
        rows.append([ARMS[arm], *pairs, percent(f1.mean(1)), percent(iou.mean(1))])
        means[arm] = round(iou.mean(), 4)
    print_rows(["F1 / IoU, %", *classes, "Mean F1", "Mean IoU"], rows)
    print(json.dumps(means))


def draw_labels(parts: Mapping[str, Part], out: Path) -> None:
    """Draws a part of each test scene beside its mask, and as three of the networks label it."""
    networks = {
        arm: load_labeller(out / f"{arm}.safetensors") for arm in ("encoder", "correction", "unet")
    }
    figure = Figure((12, 0.6 + 2.3 * len(parts)), layout="constrained")
    rows = figure.subplots(len(parts), 2 + len(networks), squeeze=False)
    for row, (name, part) in zip(rows, parts.items(), strict=True):
        panels = {name: part.picture, "Mask": _PALETTE[part.mask]} | {
            ARMS[arm]: _PALETTE[segment(network, part.picture)]
            for arm, (network, _) in networks.items()
        }
        for axes, (title, panel) in zip(row, panels.items(), strict=True):
            axes.imshow(panel)
            axes.set_title(title, size=8, parse_math=False)
            axes.set_axis_off()
    _, classes = networks["encoder"]
    keys = [Patch(color=_PALETTE[x] / 255, label=name) for x, name in enumerate(classes)]
    figure.legend(handles=keys, loc="outside lower center", ncols=8, frameon=False)
    figure.savefig(out / "labels.jpg")


def class_names(options: Namespace, parts: Sequence[Part]) -> list[str]:
    present = np.flatnonzero(pixels_of_classes(parts)).tolist()
    count = max(present, default=-1) + 1
    numbered = [f"class {number}" for number in range(count)]
    names = options.classes or (
        DUBAI_CLASSES if options.data.resolve() == DUBAI.resolve() else numbered
    )
    if names is numbered and len(present) < count:
        raise PictureError(
            f"the masks hold the numbers {present}; number the classes 0, 1, 2 and so on, "
            "or name every number with --classes"
        )
    if len(names) < count:
        raise PictureError(f"a mask holds class {count - 1}, but --classes names only {len(names)}")
    return list(names)


def compare(options: Namespace) -> None:
    training, test = split(read_scenes(options.data))
    if options.validate:
        training, test = split(training)
    sides = [[part for parts in side.values() for part in parts] for side in (training, test)]
    classes = class_names(options, [*sides[0], *sides[1]])
    for scenes, parts in zip((training, test), sides, strict=True):
        if np.count_nonzero(pixels_of_classes(parts)) <= 1:
            raise PictureError(
                f"the masks of {', '.join(scenes)} need two classes or more, "
                f"numbered from 0; {UNLABELLED} means unlabelled"
            )
    architecture, weights = load_encoder(options.encoder)
    steps = options.steps or (QUICK_STEPS if options.quick else STEPS)
    seeds = range(options.seeds or (1 if options.quick else SEEDS))
    print(f"Training for {steps} steps on {', '.join(training)}; scoring {', '.join(test)}.\n")
    comparison = Comparison(*sides, classes, architecture, weights, steps)
    jobs = {f"{arm}-{x}": partial(run_arm, comparison, arm, x) for x in seeds for arm in DECODERS}
    arrays = [x for parts in sides for part in parts for x in (part.picture, part.mask)]
    identity = identity_of((steps, classes, list(test)), [*arrays, *weights.values()])
    results = run_all(jobs, options.out, identity)
    shown = list(test.items())[:_SCENES_DRAWN]
    draw_labels({name: parts[len(parts) // 2] for name, parts in shown}, options.out)
    print(f"The first seed's models and labels.jpg are in {options.out}.\n")
    print_scores(
        {arm: np.array([results[f"{arm}-{x}"] for x in seeds]) for arm in DECODERS},
        [classes[x] for x in np.flatnonzero(pixels_of_classes(sides[1]))],
    )


def label_pictures(model: Path, pictures: Sequence[Path], out: Path) -> None:
    """Writes each picture's mask, whose class numbers a viewer shows as colours."""
    network, classes = load_labeller(model)
    masks = [out / f"{picture.stem}.labels.png" for picture in pictures]
    if repeated := [mask for mask, count in Counter(masks).items() if count > 1]:
        raise PictureError(f"two pictures would both be labelled in {repeated[0]}; rename one")
    out.mkdir(parents=True, exist_ok=True)
    for picture, path in zip(pictures, masks, strict=True):
        mask = Image.fromarray(segment(network, np.asarray(read_colour(picture))))
        mask.putpalette(_PALETTE.tobytes())
        mask.save(path)
        print(json.dumps({"picture": str(picture), "mask": str(path), "classes": classes}))


def main(arguments: Sequence[str] | None = None) -> None:
    parser = make_parser("aerial", __doc__, DUBAI, "scene")
    parser.add_argument("--classes", nargs="+", metavar="NAME", help="names classes 0, 1 and so on")
    parser.add_argument(
        "--encoder", default=ENCODER, help="a timm ResNet on the hub or in a folder"
    )
    options = parse(parser, "aerial", arguments)
    with plain_errors():
        if options.label:
            label_pictures(*model_and_pictures(options.label), options.out)
        else:
            compare(options)


if __name__ == "__main__":
    main()
