"""Opens a netCDF file or a Zarr store, and gives each group the coordinates that CF would have.

HARP and HDF-EOS describe their grids in their own ways.
"""

import re
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from pipeline.core.errors import BadInputError

_HARP_AXES = ("latitude", "longitude")
_FILE_ATTRIBUTES = "/HDFEOS/ADDITIONAL/FILE_ATTRIBUTES"

# scipy gives this warning for a truncated file, which is refused anyway.
warnings.filterwarnings("ignore", "Cannot close a netcdf_file opened with mmap")


def open_groups(path: Path) -> dict[str, xr.Dataset]:
    if path.is_dir():
        from zarr.storage import LocalStore  # noqa: PLC0415

        # xarray would pass the path on as a URL, which ends at a # or a ?.
        store: Any = LocalStore(path, read_only=True)
        groups = xr.open_groups(store, engine="zarr", consolidated=False, decode_timedelta=False)
        root = groups["/"]
        # A home's time axis starts decades before its first measurement.
        first = root.attrs.get("time_coverage_start") if "home" in root.attrs else None
        return {"/": root.sel(time=slice(first, None))} if first else groups
    with path.open("rb") as file:
        # The netCDF library reads the missing end of a truncated classic file as zeros.
        if file.read(4) in (b"CDF\x01", b"CDF\x02"):
            return {"/": xr.open_dataset(path, engine="scipy", mmap=True, decode_timedelta=False)}
    # An index would load its axis, however long that claims to be.
    return xr.open_groups(
        path, engine="netcdf4", decode_timedelta=False, create_default_indexes=False
    )


def with_coordinates(groups: dict[str, xr.Dataset], name: str) -> xr.Dataset:
    """Gives the group, with the one-dimensional variables and the attributes that it inherits."""
    root, group = (_with_harp_axes(groups[each]) for each in ("/", name))
    if name.startswith("/HDFEOS/GRIDS/") and name.endswith("/Data Fields"):
        attributes = groups.get(_FILE_ATTRIBUTES, root).attrs
        return _with_eos_axes(group, groups[name.rpartition("/")[0]]).assign_attrs(attributes)
    inherited = {
        key: variable
        for source in (root, group)
        for key, variable in source.variables.items()
        if variable.ndim <= 1 and all(group.sizes.get(d) == n for d, n in variable.sizes.items())
    }
    return group.assign_coords(inherited).assign_attrs(root.attrs | group.attrs)


def _with_harp_axes(group: xr.Dataset) -> xr.Dataset:
    """HARP may give only the cells' bounds, and repeats the axes for each time that it merges."""
    for axis in (each for each in _HARP_AXES if each in group.dims):
        bounds = f"{axis}_bounds"
        for name in (axis, bounds):
            variable = group.variables.get(name)
            if variable is not None and variable.dims[:2] == ("time", axis):
                if not (variable == variable[0]).all():
                    raise BadInputError(f"its {axis} differs from one time step to another")
                group = group.drop_vars(name).assign({name: variable[0]})
        if axis not in group.variables and bounds in group.variables:
            group = group.assign_coords({axis: group[bounds].values.mean(-1)})
    return group


def _with_eos_axes(fields: xr.Dataset, grid: xr.Dataset) -> xr.Dataset:
    """OMI's grids state only their span, and are stored from the south."""
    span = re.findall(r"-?[\d.]+", str(grid.attrs.get("GridSpan", "")))
    sizes = [int(grid.attrs.get(f"NumberOf{x}InGrid", 0)) for x in ("Latitudes", "Longitudes")]
    maps = fields[[name for name, each in fields.items() if list(each.shape) == sizes]]
    if not (span and maps):
        return fields
    west, east, south, north = map(float, span)
    lat, lon = (
        np.linspace(first, last, 2 * size + 1)[1::2]
        for first, last, size in zip((south, west), (north, east), sizes, strict=True)
    )
    rows, columns = next(iter(maps.values())).dims
    return maps.assign_coords(lat=(rows, lat), lon=(columns, lon))
