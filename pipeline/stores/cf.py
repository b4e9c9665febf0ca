"""The CF metadata of every store and export."""

from typing import Any

from pipeline.core import days, grid

Attributes = dict[str, Any]

UNITS = "molecules cm-2"
FIRST_DAY = "time_coverage_start"
CONVENTIONS: Attributes = {"Conventions": "CF-1.10"}
TIME: Attributes = {
    "standard_name": "time",
    "units": f"days since {days.ORIGIN}",
    "calendar": "proleptic_gregorian",
    "axis": "T",
}
AXES: dict[str, Attributes] = {
    "lat": {"standard_name": "latitude", "units": "degrees_north", "axis": "Y"},
    "lon": {"standard_name": "longitude", "units": "degrees_east", "axis": "X"},
}
VARIABLES: dict[str, Attributes] = {
    name: {"long_name": long_name, "units": units, "grid_mapping": "crs"}
    for name, long_name, units in (
        ("measured", "NO2 column where measured", UNITS),
        ("measured_sigma", "standard deviation of the measured column's error", UNITS),
        ("weight", "summed overlap of the measurements with the cell", "1"),
        ("no2", "NO2 column, measured or filled", UNITS),
        ("no2_sigma", "standard deviation of the column's error", UNITS),
        ("no2_best", "best estimate of the NO2 column, in measured cells too", UNITS),
        ("no2_best_sigma", "standard deviation of the best estimate's error", UNITS),
        ("observed", "1 where the column is measured, 0 where it is not", "1"),
    )
}
# These are the names of the fields of `Maps`, in order.
MAP_VARIABLES = ("no2", "no2_sigma", "observed", "no2_best", "no2_best_sigma")
PRIOR: Attributes = {
    "long_name": "red, green and blue of the ground",
    "units": "1",
    "grid_mapping": "crs",
    "coordinates": "crs",
}


def grid_mapping() -> Attributes:
    from pyproj import CRS  # noqa: PLC0415

    return CRS(grid.CRS).to_cf()
