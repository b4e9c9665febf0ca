"""Kim, Lee and Jung's system on its own task: naming the disease of a leaf in a picture.

docs/other-papers.md gives the method.
"""

import json
from argparse import Namespace
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from benchmarks.pictures.command import (
    SHARED,
    make_parser,
    model_and_pictures,
    parse,
    plain_errors,
    positive,
)
from benchmarks.pictures.files import (
    Bytes,
    Entry,
    pictures_by_folder,
    read_colour,
    save_model,
    saved_model,
)
from benchmarks.pictures.leaf_pictures import Classes, prepared, split
from benchmarks.pictures.leaf_training import (
    Classifier,
    classify,
    generated,
    labelled,
    repeated,
    rotated,
    train_classifier,
)
from benchmarks.pictures.runs import confusion_of, identity_of, percent, print_rows, run_all

# Each arm has its name in the table, and the paper's accuracy.
ARMS = {
    "plain": ("As they are", "77.99"),
    "rotated": ("Rotated copies", "91.14"),
    "gan": ("GAN", "98.17"),
    "oversampled": ("Oversampling", ""),
}
SETTINGS = ("all", "few")
FEW_PICTURES = 36
STEPS, GAN_STEPS, SEEDS = 1200, 1500, 5
QUICK_STEPS, QUICK_GAN_STEPS = 300, 400

_REAL_DRAWN, _GENERATED_DRAWN = 4, 10


@dataclass(frozen=True)
class Comparison:
    training: Classes
    test: Classes
    steps: int
    gan_steps: int


def read_leaves(files: Iterable[Entry]) -> Bytes:
    return np.stack([prepared(read_colour(file)) for file in files])


def cut_down(classes: Classes, seed: int) -> Classes:
    """Leaves a few pictures of every class but the largest."""
    largest, random = max(classes.values(), key=len), np.random.default_rng(seed)
    return {
        name: pictures if pictures is largest else random.permutation(pictures)[:FEW_PICTURES]
        for name, pictures in classes.items()
    }


def amplified(
    real: Classes, arm: str, gan_steps: int, seed: int
) -> tuple[Classes, dict[str, float]]:
    """Makes the classes equal, half of real pictures and half of the arm's own.

    For the GAN, it also returns the share of each class that passed the filter.
    """
    if arm == "plain":
        return real, {}
    count, random = max(map(len, real.values())), np.random.default_rng(seed)
    equal = {name: repeated(pictures, count, random) for name, pictures in real.items()}
    added, passed_shares = generated(real, count, gan_steps, seed) if arm == "gan" else (equal, {})
    if arm == "rotated":
        added = {name: np.stack([rotated(x, random) for x in equal[name]]) for name in real}
    return {name: np.concatenate([equal[name], added[name]]) for name in real}, passed_shares


def run_arm(comparison: Comparison, setting: str, arm: str, seed: int, out: Path) -> dict[str, Any]:
    """Trains and scores one classifier. The first seed's is saved, with a sheet if it has a GAN."""
    real = cut_down(comparison.training, seed) if setting == "few" else comparison.training
    classes, passed_shares = amplified(real, arm, comparison.gan_steps, seed)
    network = train_classifier(classes, comparison.steps, seed)
    if seed == 0:
        path = out / f"{setting}-{arm}.safetensors"
        save_model(network, path, "leaves", classes=list(classes))
        if arm == "gan":
            draw_sheet(classes, out / f"{setting}-generated.jpg")
    pictures, truth = labelled([*comparison.test.values()])
    confusion = confusion_of(truth, classify(network, pictures), len(classes))
    return {"confusion": confusion.tolist(), "passed": passed_shares}


def draw_sheet(classes: Classes, path: Path) -> None:
    """Draws each class's first real pictures beside the first generated ones that passed."""
    figure = Figure((11, 0.3 + 0.8 * len(classes)), layout="constrained")
    widths = (_REAL_DRAWN, _GENERATED_DRAWN)
    rows = figure.subplots(len(classes), 2, width_ratios=widths)
    for row, (name, pictures) in zip(rows, classes.items(), strict=True):
        for axes, half, width in zip(row, np.split(pictures, 2), widths, strict=True):
            axes.imshow(np.hstack(half[:width]))
            axes.set(xticks=[], yticks=[])
        row[0].set_ylabel(name, rotation=0, ha="right", va="center", size=8, parse_math=False)
    for axes, title in zip(rows[0], ("Real", "Generated"), strict=True):
        axes.set_title(title, size=9)
    figure.savefig(path)


def print_scores(results: Mapping[str, Any], seeds: range) -> None:
    rows, means = [], {}
    for arm, (title, published) in ARMS.items():
        rows.append([title, published])
        for setting in SETTINGS:
            confusions = np.array([results[f"{setting}-{arm}-{x}"]["confusion"] for x in seeds])
            right, true = confusions.diagonal(0, 1, 2), confusions.sum(2)
            accuracies = right.sum(1) / true.sum(1)
            rows[-1] += [percent(accuracies, 2), percent((right / true).mean(1), 2)]
            means[f"{setting}-{arm}"] = round(accuracies.mean(), 4)
    scores = [f"{x.title()}: {score}" for x in SETTINGS for score in ("accuracy", "balanced")]
    print_rows(["Arm, %", "Published", *scores], rows)
    print(json.dumps(means))


def compare(options: Namespace) -> None:
    files = pictures_by_folder(options.data, "class")
    training, test = split({name: read_leaves(of_class) for name, of_class in files.items()})
    if options.validate:
        training, test = split(training)
    counts = [[name, *(str(len(x[name])) for x in (files, training, test))] for name in files]
    print_rows(["Class", "Pictures", "For training", "Scored"], counts)
    print("The split takes the order of the files' names for that in which they were shot.\n")
    steps = options.steps or (QUICK_STEPS if options.quick else STEPS)
    gan_steps = options.gan_steps or (QUICK_GAN_STEPS if options.quick else GAN_STEPS)
    seeds = range(options.seeds or (1 if options.quick else SEEDS))
    comparison = Comparison(training, test, steps, gan_steps)
    # The GANs take longest, so they start first.
    jobs = {
        f"{setting}-{arm}-{seed}": partial(run_arm, comparison, setting, arm, seed)
        for arm in sorted(ARMS, key=lambda arm: arm != "gan")
        for seed in seeds
        for setting in SETTINGS
    }
    identity = identity_of((steps, gan_steps, counts), [*training.values(), *test.values()])
    results = run_all(jobs, options.out, identity)
    print(f"The first seed's models and sheets of generated leaves are in {options.out}.\n")
    print_scores(results, seeds)


def label_pictures(model: Path, pictures: Sequence[Path]) -> None:
    with saved_model(model, "leaves") as (facts, weights):
        network = Classifier(len(facts["classes"])).eval()
        network.load_state_dict(weights)
    for picture, label in zip(pictures, classify(network, read_leaves(pictures)), strict=True):
        print(json.dumps({"picture": str(picture), "class": facts["classes"][label]}))


def main(arguments: Sequence[str] | None = None) -> None:
    parser = make_parser("leaves", __doc__, SHARED / "leaves.zip", "class")
    parser.add_argument("--gan-steps", type=positive, help="the training steps of every GAN")
    options = parse(parser, "leaves", arguments)
    with plain_errors():
        if options.label:
            label_pictures(*model_and_pictures(options.label))
        else:
            compare(options)


if __name__ == "__main__":
    main()
