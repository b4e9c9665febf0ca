"""Prepares pictures of leaves as Kim, Lee and Jung do, and splits them for testing."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFilter, ImageOps
from scipy import ndimage

from benchmarks.pictures.files import Bytes, PictureError

SIDE_PIXELS = 64
Classes = dict[str, Bytes]

_LEAST_OF_CLASS = 10
_TEST_SHARE = 0.2
_PICTURES_PER_TEST_RUN = 40
# A leaf is photographed up to about this many times in a row.
_SHOTS_OF_A_LEAF = 9
_LIKENESS_OF_ONE_LEAF = 0.9
_EDGES_OUTSIDE = 0.01


def region_of_interest(picture: Image.Image) -> tuple[float, float, float, float]:
    """Gives the box that holds nearly all the strong edges, after two passes of Sobel's filter."""
    edges = np.asarray(picture.convert("L").resize((SIDE_PIXELS,) * 2), np.float32)
    for _ in range(2):
        edges = ndimage.generic_gradient_magnitude(edges, ndimage.sobel)
    rows, columns = np.nonzero(edges >= edges.mean())
    (left, top), (right, bottom) = np.quantile(
        [columns, rows], (_EDGES_OUTSIDE, 1 - _EDGES_OUTSIDE), axis=1
    )
    scales = np.tile(picture.size, 2) / SIDE_PIXELS
    return tuple(scales * (left, top, right + 1, bottom + 1))


def prepared(picture: Image.Image) -> Bytes:
    """Crops to the region of interest, and raises the local contrast and then each band's."""
    size = (SIDE_PIXELS, SIDE_PIXELS)
    region = picture.resize(size, Image.Resampling.LANCZOS, region_of_interest(picture))
    sharpened = region.filter(ImageFilter.UnsharpMask(radius=6, percent=150, threshold=0))
    return np.asarray(ImageOps.autocontrast(sharpened, cutoff=0.5))


def split(classes: Mapping[str, Bytes]) -> tuple[Classes, Classes]:
    """Returns the training and the test pictures, of which no two are likely to show one leaf.

    Shots of one leaf have neighbouring names, so runs of neighbours are tested. The pictures
    beside a run are used on neither side, nor is any that looks like a tested one.
    """
    candidates, test = {}, {}
    for name, pictures in classes.items():
        count = len(pictures)
        if count < _LEAST_OF_CLASS:
            raise PictureError(f"{name} has {count} pictures, but a class needs {_LEAST_OF_CLASS}")
        runs = max(1, round(count * _TEST_SHARE / _PICTURES_PER_TEST_RUN))
        is_test = np.arange(count) * runs % count >= count * (1 - _TEST_SHARE)
        margin = min(_SHOTS_OF_A_LEAF, count // _LEAST_OF_CLASS)
        is_near = ndimage.binary_dilation(is_test, iterations=margin)
        candidates[name], test[name] = pictures[~is_near], pictures[is_test]
    tested = np.concatenate([*test.values()])
    training = {
        name: pictures[likeness(pictures, tested) < _LIKENESS_OF_ONE_LEAF]
        for name, pictures in candidates.items()
    }
    if lost := [name for name, pictures in training.items() if not len(pictures)]:
        raise PictureError(f"all the pictures of {lost[0]} look like ones that are tested")
    return training, test


def likeness(pictures: Bytes, others: Bytes) -> NDArray[np.float32]:
    """Gives each picture's best correlation with any of the others, turned or mirrored too."""
    ours, theirs = _outlines(pictures), _outlines(others)
    views = (np.rot90(x, turns, (1, 2)) for x in (theirs, theirs[:, ::-1]) for turns in range(4))
    return np.max([np.tensordot(ours, x, ((1, 2), (1, 2))).max(1) for x in views], 0)


def _outlines(pictures: Bytes) -> NDArray[np.float32]:
    """Gives thumbnails of length 1, without the broad shading that all leaves share."""
    grey = pictures.reshape(len(pictures), 16, 4, 16, 4, 3).mean((2, 4, 5), np.float32)
    grey -= ndimage.gaussian_filter(grey, 2, axes=(1, 2))
    return grey / np.linalg.norm(grey, axis=(1, 2), keepdims=True).clip(1e-3)
