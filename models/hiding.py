"""Hides measured cells, so that a fill can be compared with them."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from models.interface import Floats


def hide(
    no2: Floats, cover: NDArray[np.bool_], footprint_cells: tuple[int, int]
) -> tuple[Floats, Floats]:
    """Split maps into what stays seen and what is scored; each is NaN elsewhere.

    A map merges all of its day's overpasses, so `cover` hides from all of them. A hidden cell that
    could share a footprint with a seen one is not scored, since that one gives its value away.
    Only covers of a cloud's size therefore leave anything to score on GOME-2's maps.
    """
    seen = np.where(cover, np.float32("nan"), no2)
    size = [2 * cells + 1 for cells in footprint_cells]
    given_away = ndimage.maximum_filter(np.isfinite(seen), size, axes=(-2, -1))
    return seen, np.where(given_away, np.float32("nan"), no2)
