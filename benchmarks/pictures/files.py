"""Reads folders of pictures, and keeps the models that are trained on them."""

import json
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from mimetypes import guess_file_type
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn

from models.errors import No2fillError

Bytes = NDArray[np.uint8]
Entry = Path | zipfile.Path

# PlantVillage puts a random id before the name that tells the order of its pictures.
_RANDOM_ID = re.compile(r"^[0-9a-f-]{36}_*")
# Pillow opens colours of 16 bits as if they had 8, so only the decoder's mode tells.
_DEEP_MODE = re.compile(r";16[BLN]")


class PictureError(No2fillError):
    """Pictures, or a model of them, cannot be used."""


def _entries(folder: Entry) -> list[Entry]:
    """Lists all that is not hidden, by name, with 9 before 10."""

    def order(entry: Entry) -> list[str | int]:
        pieces = re.split(r"(\d+)", _RANDOM_ID.sub("", entry.name))
        return [int(x) if x.isdecimal() else x for x in pieces]

    shown = (x for x in folder.iterdir() if not x.name.startswith((".", "__MACOSX")))
    return sorted(sorted(shown, key=str), key=order)


def pictures_in(folder: Entry) -> list[Entry]:
    files = (x for x in _entries(folder) if x.is_file())
    return [x for x in files if str(guess_file_type(x.name)[0]).startswith("image/")]


def pictures_by_folder(path: Path, meaning: str) -> dict[str, list[Entry]]:
    """Lists the pictures of each folder in a folder or zip, where a folder is one `meaning`."""
    if not path.is_dir() and not zipfile.is_zipfile(path):
        raise PictureError(f"{path} is neither a folder nor a zip; name your pictures with --data")
    folders = [path if path.is_dir() else zipfile.Path(path)]
    # Zipping a folder wraps its contents in one more.
    while len(folders) == 1:
        folders = [x for x in _entries(folders[0]) if x.is_dir()]
    if not folders:
        raise PictureError(f"{path} needs two folders or more, one for each {meaning}")
    if deeper := [x for folder in folders for x in _entries(folder) if x.is_dir()]:
        raise PictureError(f"{deeper[0]} is a folder, but that of a {meaning} may hold only files")
    found = {folder.name: pictures_in(folder) for folder in folders}
    if empty := [name for name, files in found.items() if not files]:
        raise PictureError(f"the {meaning} {empty[0]} holds no pictures")
    return found


def read_upright(file: Entry) -> Image.Image:
    try:
        with file.open("rb") as stream, Image.open(stream) as picture:
            if picture.mode.startswith(("I", "F")) or _DEEP_MODE.search(str(picture.tile)):
                raise PictureError(f"{file} has more than 8 bits in a band; save it with 8")
            return ImageOps.exif_transpose(picture)
    except (
        OSError,
        RuntimeError,
        ValueError,
        zipfile.BadZipFile,
        zlib.error,
        Image.DecompressionBombError,
    ) as error:
        raise PictureError(f"{file} cannot be read as a picture: {error}") from error


def read_colour(file: Entry) -> Image.Image:
    return read_upright(file).convert("RGB")


def save_model(network: nn.Module, path: Path, task: str, **facts: object) -> None:
    weights = {name: x.cpu().contiguous() for name, x in network.state_dict().items()}
    save_file(weights, path, {task: json.dumps(facts)})


@contextmanager
def saved_model(path: Path, task: str) -> Iterator[tuple[dict[str, Any], dict[str, Tensor]]]:
    """Gives the facts and the weights, which the caller puts into a network."""
    try:
        with safe_open(path, "pt") as file:
            yield json.loads((file.metadata() or {})[task]), file.get_tensors()
    except (OSError, KeyError, RuntimeError, SafetensorError) as error:
        raise PictureError(f"{path} is no model that `make {task}` saved ({error})") from error
