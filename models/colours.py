"""What a true-colour picture would roughly look like in SEVIRI's natural colour."""

import numpy as np

from models.interface import Floats

# Takes the square roots of red, green and blue to 1.6, 0.8 and 0.6 micrometres as they are shown.
# Fitted by eye to sea, forest, scrub, desert and city: an imitation, not a measurement.
_MIXTURE = np.array([[0.61, 0.42, -0.32], [-0.24, 1.28, -0.36], [0.37, 0.04, 0.22]], np.float32)


def imitate_natural_colour(rgb: Floats) -> Floats:
    """Bands along the third axis from the end, in 0..1."""
    # Not through BLAS, whose threads would then spin on the cores that training needs.
    return np.asarray(np.einsum("ij,...jyx->...iyx", _MIXTURE, np.sqrt(rgb)).clip(0, 1))
