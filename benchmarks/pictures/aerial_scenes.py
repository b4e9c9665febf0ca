"""Reads scenes of aerial pictures with their masks, and draws training crops from them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.pictures.files import (
    Bytes,
    Entry,
    PictureError,
    pictures_by_folder,
    read_colour,
    read_upright,
)
from benchmarks.pictures.runs import relit

UNLABELLED = 255


@dataclass(frozen=True)
class Part:
    """Holds one picture of a scene, and the number of each pixel's class."""

    picture: Bytes
    mask: Bytes


Scenes = dict[str, list[Part]]


def read_scenes(path: Path) -> Scenes:
    """In a scene's folder, NAME.png or NAME.mask.png is the mask of the picture NAME."""
    colours: dict[int, list[int]] = {}
    return {
        name: [_read_part(*pair, colours) for pair in _pairs(files)]
        for name, files in pictures_by_folder(path, "scene").items()
    }


def _pairs(files: Sequence[Entry]) -> list[list[Entry]]:
    by_name: dict[str, list[Entry]] = {}
    for file in files:
        by_name.setdefault(file.stem.removesuffix(".mask"), []).append(file)
    for name, pair in by_name.items():
        pair.sort(key=lambda file: (file.stem != name, file.suffix.lower() == ".png"))
        if [file.suffix.lower() for file in pair[1:]] != [".png"]:
            raise PictureError(
                f"{pair[0]} must be one of a pair: a picture, "
                f"and its mask {name}.png or {name}.mask.png"
            )
    return list(by_name.values())


def _read_part(picture_file: Entry, mask_file: Entry, colours: dict[int, list[int]]) -> Part:
    """`colours` collects the colour of each class, on which masks with a palette must agree."""
    picture, mask = read_colour(picture_file), read_upright(mask_file)
    if mask.mode not in {"1", "L", "P"}:
        raise PictureError(f"the mask {mask_file} must have one 8-bit band of class numbers")
    if mask.size != picture.size:
        raise PictureError(f"{picture_file} has {picture.size} pixels, but its mask {mask.size}")
    for _, number in mask.getcolors() if mask.mode == "P" else ():
        colour = mask.getpalette()[3 * number :][:3]
        if colours.setdefault(number, colour) != colour:
            raise PictureError(
                f"class {number} has another colour in {mask_file} than in an earlier mask; "
                "number the classes alike in all masks, and give them one palette"
            )
    return Part(np.asarray(picture), np.asarray(mask).astype(np.uint8))


def pixels_of_classes(parts: Sequence[Part]) -> np.ndarray:
    return sum(np.bincount(x.mask.ravel(), minlength=UNLABELLED + 1) for x in parts)[:UNLABELLED]


def split(scenes: Scenes) -> tuple[Scenes, Scenes]:
    """Returns the training and the test scenes. Every third is tested, from the second on."""
    if len(scenes) <= 1:
        raise PictureError("one scene is left for training, so none can be held out to validate")
    test = {name: scenes[name] for name in list(scenes)[1::3]}
    return {name: parts for name, parts in scenes.items() if name not in test}, test


def draw_crops(
    parts: Sequence[Part], count: int, side: int, random: np.random.Generator
) -> tuple[Bytes, Bytes]:
    """Returns pictures and masks, turned, mirrored and lit at random."""
    weights = np.sqrt([part.mask.size for part in parts])
    pictures, masks = [], []
    for number in random.choice(len(parts), count, p=weights / weights.sum()):
        part = parts[number]
        top, left = random.integers(np.maximum(part.mask.shape, side) - side + 1)
        box = np.s_[top : top + side, left : left + side]
        lacking = [(0, side - size) for size in part.mask[box].shape]
        picture = np.pad(part.picture[box], [*lacking, (0, 0)], "symmetric")
        mask = np.pad(part.mask[box], lacking, constant_values=UNLABELLED)
        turns, order = random.integers(4), random.choice([1, -1])
        pictures.append(relit(np.rot90(picture[::order], turns)[None], random)[0])
        masks.append(np.rot90(mask[::order], turns))
    return np.stack(pictures), np.stack(masks)
