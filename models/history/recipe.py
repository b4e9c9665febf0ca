"""The choices that a training run of the history model is made of."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any


@dataclass(frozen=True)
class HistoryRecipe:
    """A share is of the places drawn. The series as it was measured gets what the views leave."""

    steps: int = 4000
    seed: int = 0
    hold_out: bool = True
    rate: float = 0.006
    gome2_share: float = 0.3
    plume_share: float = 0.12
    other_instrument_share: float = 0.14
    short_history_share: float = 0.2
    wide_share: float = 0.3
    # Of the days, where the series has a prior.
    prior_share: float = 0.7
    # Ground is drawn by this power of its variance, since most error is where NO2 varies most.
    variance_power: float = 0.4
    detail_weight: float = 3.0
    absolute_weight: float = 1.0
    # In spreads. Larger errors of detail count by their size, not their square.
    detail_limit: float = 1.5
    # An easier GOME-2 view to start on: its field is smoothed, and gaps cut through its footprints.
    smooth: bool = False


# For weights that are trained already.
CONTINUING_RATE = 0.002
# For a last stage: the loss is nearly all squared error, and fewer tiles are simulated.
FINISHING = HistoryRecipe(
    gome2_share=0.32,
    plume_share=0.06,
    other_instrument_share=0.08,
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
