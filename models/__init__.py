"""The networks, their training and the shipped weights, all of which work on plain arrays."""

from pathlib import Path

SHIPPED = Path(__file__).with_name("shipped")

TILE_CELLS = 64
PRIOR_ZOOM = 4
# Networks compute in this unit, and errors are reported in it.
UNIT_MOLECULES_CM2 = 1e15
