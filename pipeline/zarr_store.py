"""What the two Zarr stores share: an owner, CF axes and consolidated metadata."""

import shutil
import warnings
from collections.abc import Mapping
from itertools import groupby
from pathlib import Path
from typing import Any, Literal

import fsspec
import numpy as np
import zarr

from pipeline import cf
from pipeline.errors import HomeError, UnreadableStoreError
from pipeline.folders import reaching
from pipeline.grid import Grid
from pipeline.home import Home

FORMAT = 1


def open_owned(home: Home, name: str, mode: Literal["a", "r"] = "a") -> zarr.Group:
    """Open or create the store, unless it is someone else's."""
    # A listing that was cached would miss what other processes write.
    options = {"use_listings_cache": False} if "://" in home.zarr_url else None
    with reaching(home.zarr_url):
        try:
            group = zarr.open_group(
                f"{home.zarr_url}/{name}",
                mode=mode,
                use_consolidated=False,
                storage_options=options,
            )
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
    with reaching(home.zarr_url):
        files, path = fsspec.url_to_fs(f"{home.zarr_url}/{name}", use_listings_cache=False)
        # Chunks first and the owner's name last, so that what a crash leaves is still our store.
        for _, paths in groupby(sorted(files.find(path), key=_rank, reverse=True), _rank):
            files.rm(list(paths))


def replace(home: Home, source: str, target: str) -> None:
    """In a bucket this takes many steps, so give the target its generation only afterwards."""
    delete(home, target)
    if "://" not in home.zarr_url:
        Path(home.zarr_url, source).rename(Path(home.zarr_url, target))
        return
    with reaching(home.zarr_url):
        files, folder = fsspec.url_to_fs(home.zarr_url, use_listings_cache=False)
        old, new = f"{folder}/{source}", f"{folder}/{target}"
        for _, group in groupby(sorted(files.find(old), key=_rank), _rank):
            paths = list(group)
            files.copy(paths, [new + each.removeprefix(old) for each in paths])
    delete(home, source)


def _rank(path: str) -> int:
    """The group's metadata, then its arrays', then their chunks."""
    return path.count("/") + (not path.endswith("/zarr.json"))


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
