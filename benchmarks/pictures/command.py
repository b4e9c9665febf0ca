"""The options and errors that `make leaves` and `make aerial` share."""

import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Iterator, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import contextmanager
from pathlib import Path

from benchmarks.pictures.files import PictureError, pictures_in
from models.errors import No2fillError

SHARED = Path(__file__).parents[3] / "shared/pictures"


def positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise ArgumentTypeError(f"{text} is not a whole number above 0")
    return int(text)


def make_parser(task: str, description: str | None, data: Path, meaning: str) -> ArgumentParser:
    parser = ArgumentParser(f"python -m benchmarks.{task}", description=description)
    add = parser.add_argument
    add("--data", type=Path, default=data, help=f"a folder or zip, with a folder per {meaning}")
    add("--out", type=Path, help=f"where all is written; by default, under build/{task}")
    add("--quick", action="store_true", help="trains briefly, with one seed")
    add("--steps", type=positive, help="the training steps of every arm")
    add("--seeds", type=positive, help="the number of trainings of every arm")
    add("--validate", action="store_true", help="scores part of the training set, for tuning")
    add("--label", type=Path, nargs="+", metavar=("MODEL", "PICTURE"), help="uses a saved model")
    return parser


def parse(parser: ArgumentParser, task: str, arguments: Sequence[str] | None) -> Namespace:
    """By default, other data and trial runs have their own folders, so they replace no model."""
    options = parser.parse_args(arguments)
    is_own = options.data.resolve() != parser.get_default("data").resolve()
    words = [options.data.resolve().stem] * is_own + ["quick"] * options.quick
    words += ["validation"] * options.validate
    name = "labels" if options.label else "-".join(words) or "full"
    options.out = options.out or Path("build", task, name)
    return options


def model_and_pictures(paths: Sequence[Path]) -> tuple[Path, list[Path]]:
    model, *places = paths
    pictures = [x for place in places for x in (pictures_in(place) if place.is_dir() else [place])]
    if not pictures:
        raise PictureError("--label needs a model, and then pictures or a folder that holds some")
    return model, pictures


@contextmanager
def plain_errors() -> Iterator[None]:
    try:
        yield
    except (No2fillError, OSError) as error:
        sys.exit(f"Error: {error}")
    except BrokenExecutor:
        sys.exit("Error: a training was killed, perhaps for lack of memory; run again to resume")
