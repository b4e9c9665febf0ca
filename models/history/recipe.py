"""The options of a training run of the history model."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any


@dataclass(frozen=True)
class HistoryRecipe:
    """Each view's share is of the tiles drawn. The series as measured gets what is left over."""

    steps: int = 4000
    seed: int = 0
    hold_out: bool = True
    rate: float = 0.006
    gome2_share: float = 0.3
    plume_share: float = 0.12
    other_instrument_share: float = 0.14
    short_history_share: float = 0.2
    wide_share: float = 0.3
    # This share of the days is shown the prior, if the series has one.
    prior_share: float = 0.7
    # A place's odds go with this power of its variance, since most error is where NO2 varies most.
    variance_power: float = 0.4
    # A measured cell's error counts this much, where the field behind it is known.
    measured_weight: float = 0.35
    detail_weight: float = 3.0
    absolute_weight: float = 1.0
    # Beyond this many standard deviations, an error of detail counts linearly and not squared.
    detail_limit: float = 1.5
    # This eases the GOME-2 view for a start: its field is smoothed, and gaps cut its footprints.
    smooth: bool = False


# This learning rate is for weights that are already trained.
CONTINUING_RATE = 0.002
# In a last stage of training, the loss is nearly all squared error, and fewer tiles are simulated.
FINISHING = HistoryRecipe(
    gome2_share=0.32,
    plume_share=0.06,
    other_instrument_share=0.14,
    short_history_share=0.14,
    wide_share=0.15,
    absolute_weight=0.2,
    detail_limit=6,
)


def own_days_only(recipe: HistoryRecipe) -> HistoryRecipe:
    """The simulated views need a fine and quiet field to start from, which GOME-2's is not."""
    return replace(recipe, gome2_share=0, plume_share=0, other_instrument_share=0)


def recipe_for(options: Mapping[str, Any], is_coarse: bool) -> HistoryRecipe:
    recipe = FINISHING if options.get("finish") else HistoryRecipe()
    recipe = own_days_only(recipe) if is_coarse else recipe
    recipe = replace(recipe, rate=CONTINUING_RATE) if options.get("from") else recipe
    return replace(recipe, **{name: x for name, x in options.items() if hasattr(recipe, name)})


OWN_DAYS_ONLY = own_days_only(HistoryRecipe())
FINE_TUNING = replace(
    OWN_DAYS_ONLY, hold_out=False, rate=0.0007, short_history_share=0.05, detail_weight=0
)
