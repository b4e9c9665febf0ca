"""PatchMatch (Barnes et al. 2009), from the package patchmatch-cython."""

import numpy as np
from patchmatch_cython import inpaint_pyramid, inpaint_single

from models.interface import Floats


def patch_match(day: Floats) -> Floats:
    """The package works in bytes, and its pyramid refuses a map whose gaps lie all over it."""
    gaps = np.isnan(day)
    least, most = np.nanpercentile(day, (0.05, 99.95))
    grey = (np.nan_to_num(day - least) * 255 / (most - least)).clip(0, 255).round().astype(np.uint8)
    picture = grey[..., None].repeat(3, 2)
    try:
        filled = inpaint_pyramid(picture, gaps, seed=0)
    except ValueError:
        filled = inpaint_single(picture, gaps, seed=0)
    return (least + filled[..., 0] / 255 * (most - least)).astype(np.float32)
