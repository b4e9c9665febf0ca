"""The choices that a training run of the paper's model is made of."""

from dataclasses import dataclass
from enum import StrEnum


class MaskSource(StrEnum):
    GENERATED = "generated"
    REAL = "real"


@dataclass(frozen=True)
class Recipe:
    """`steps` counts the completor's updates. With no adversarial weight, all are of phase 1."""

    steps: int = 4000
    seed: int = 0
    gome2_share: float = 0.33
    adversarial_weight: float = 0.02
    masks: MaskSource = MaskSource.GENERATED
    mask_steps: int = 1500
    hold_out: bool = True
    pretraining_steps: int = 100
    places_per_step: int = 3
    days_per_place: int = 8
    judged_per_step: int = 6
    no_prior_share: float = 0.3
