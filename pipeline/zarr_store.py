"""What the two Zarr stores share: an owner, CF axes and consolidated metadata."""

import shutil
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import fsspec
import numpy as np
import zarr

from pipeline import cf
from pipeline.errors import HomeError, UnreadableStoreError
from pipeline.grid import Grid
from pipeline.home import Home

FORMAT = 1


def open_owned(home: Home, name: str) -> zarr.Group:
    """Open or create the store, unless it is someone else's."""
    try:
        group = zarr.open_group(f"{home.zarr_url}/{name}", mode="a", use_consolidated=False)
    except (ImportError, ValueError) as error:
        raise UnreadableStoreError(
            f"cannot open {name}; check the zarr_url setting, or run `no2fill rebuild`: {error}"
        ) from None
    if not group.attrs and next(group.keys(), None) is None:
        group.update_attributes({"home": home.id, "format": FORMAT})
    if "home" not in group.attrs:
        raise UnreadableStoreError(
            f"{name} names no home; if it is this one's, run `no2fill rebuild`"
        )
    if group.attrs["home"] != home.id:
        raise HomeError(f"the store {name} belongs to another home; give this one its own zarr_url")
    if group.attrs["format"] != FORMAT:
        raise HomeError(f"the store {name} was written by a newer no2fill; upgrade to open it")
    return group


def check_replaceable(home: Home, name: str) -> None:
    """A store too damaged to name its owner is taken for ours only inside the home."""
    try:
        open_owned(home, name)
    except UnreadableStoreError:
        if home.settings.zarr_url:
            raise HomeError(
                f"cannot tell whose {name} at zarr_url is; check that setting, and delete the "
                "store if it is this home's"
            ) from None


def delete(home: Home, name: str) -> None:
    if "://" not in home.zarr_url:
        # Set aside first, so that a crash leaves a whole store or none.
        store, aside = Path(home.zarr_url, name), Path(home.zarr_url, f".deleted.{name}")
        shutil.rmtree(aside, ignore_errors=True)
        if store.exists():
            shutil.rmtree(store.rename(aside))
        return
    files, path = fsspec.url_to_fs(f"{home.zarr_url}/{name}")
    if files.exists(path):
        files.rm(path, recursive=True)


def replace(home: Home, source: str, target: str) -> None:
    delete(home, target)
    files, folder = fsspec.url_to_fs(home.zarr_url)
    files.mv(f"{folder}/{source}", f"{folder}/{target}", recursive=True)


def array(group: zarr.Group, name: str) -> "zarr.Array[Any]":
    member = group.get(name)
    if not isinstance(member, zarr.Array):
        raise HomeError(f"the Zarr store has lost {name}; run `no2fill rebuild`")
    return member


def create_axes(group: zarr.Group, grid: Grid) -> None:
    for name, values in (("lat", grid.lats), ("lon", grid.lons)):
        group.create_array(
            name, data=values, dimension_names=[name], attributes=cf.AXES[name], overwrite=True
        )
    group.create_array(
        "crs", data=np.array(0, np.int32), attributes=cf.GRID_MAPPING, overwrite=True
    )


def consolidate(group: zarr.Group, attributes: Mapping[str, Any]) -> None:
    """Readers see new shapes and attributes all at once, when this is written."""
    group.update_attributes(dict(attributes))
    # xarray looks for consolidated metadata first, though the Zarr 3 specification lacks it.
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Consolidated metadata is currently not part")
        zarr.consolidate_metadata(group.store, group.path)
