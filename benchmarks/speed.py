"""Times each path beside its peer, and prints the tables of docs/speed.md.

usage: python -m benchmarks.speed [PART ...]
"""

import sys
from collections.abc import Callable
from functools import partial

from benchmarks import (
    cluster_speed,
    command_speed,
    globe,
    model_speed,
    prior_speed,
    soak,
    stage_speed,
    targets,
    tropomi_speed,
)
from benchmarks.processes import print_table
from pipeline.core.settings import forget_inherited_variables

PARTS: dict[str, Callable[[], None]] = {
    "year": lambda: print_table(targets.morocco()),
    "fill": lambda: print_table(targets.real_year()),
    "fine": lambda: print_table(targets.fine_granules()),
    "mosaic": lambda: print_table(targets.fine_mosaic()),
    "globe": globe.main,
    "cluster": cluster_speed.main,
    "commands-small": partial(command_speed.main, 2),
    "commands-large": partial(command_speed.main, 365),
    "stages": stage_speed.main,
    "orbit": tropomi_speed.main,
    "cost": tropomi_speed.home_costs,
    "model": model_speed.main,
    "prior": prior_speed.main,
    "poll": partial(soak.main, 6),
}

if __name__ == "__main__":
    forget_inherited_variables()
    if unknown := {*sys.argv[1:]} - {*PARTS}:
        sys.exit(f"there is no part {min(unknown)}; name some of {', '.join(PARTS)}")
    for name in sys.argv[1:] or PARTS:
        print(f"\n## {name}\n", flush=True)
        PARTS[name]()
