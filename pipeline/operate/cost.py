"""Estimates what a home's grid will cost in disk and memory."""

import math

from pipeline.core.grid import KM_PER_DEGREE, Grid
from pipeline.read.instruments import Instrument

# These were measured on simulated homes; docs/speed.md has the method.
_MAP_BYTES_PER_CELL = 40
_MEMORY_BYTES, _MEMORY_BYTES_PER_CELL, _MOST_MEMORY_BYTES = 0.8e9, 1500, 3e9


def describe_cost(grid: Grid, instrument: Instrument | None) -> str:
    """Gridded files, which no instrument's size can be told from, are left out."""
    sines = math.sin(math.radians(grid.north)) - math.sin(math.radians(grid.south))
    km2 = (grid.east - grid.west) * math.degrees(sines) * KM_PER_DEGREE**2
    cells = grid.rows * grid.columns
    inputs = (
        f", {_gb(365 * km2 * instrument.kept_bytes_per_km2)} for its {instrument.name} inputs"
        if instrument
        else ""
    )
    return (
        f"Each year will take about {_gb(365 * cells * _MAP_BYTES_PER_CELL)} of disk for its maps"
        f"{inputs}. Making maps will take about "
        f"{_gb(min(_MEMORY_BYTES + cells * _MEMORY_BYTES_PER_CELL, _MOST_MEMORY_BYTES))} of memory."
    )


def _gb(size_bytes: float) -> str:
    return f"{float(f'{size_bytes / 1e9:.2g}'):g} GB"
