"""Opens, replaces and deletes a home's Zarr stores, and writes `prior.zarr`."""

import json
import shutil
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import numpy as np
import zarr
from zarr.storage import FsspecStore

from models import PRIOR_ZOOM, TILE_CELLS
from pipeline.core.errors import HomeError, StorageError, UnreadableStoreError
from pipeline.core.files import UNCACHED, is_remote, remote_files, storage_errors
from pipeline.core.grid import Grid
from pipeline.home.folder import Home
from pipeline.home.priors import as_rgb, load, origin
from pipeline.stores import cf

FORMAT = 2

_ROOT = "zarr.json"

type Mode = Literal["a", "r", "r+"]

PRIOR_STORE = "prior.zarr"
REBUILD = "`no2fill rebuild` remakes it from the kept inputs"

# On small chunks, zarr's default pipeline spends half of its time on scheduling each one.
zarr.config.set({"codec_pipeline.path": "zarr.core.codec_pipeline.FusedCodecPipeline"})


@contextmanager
def open_owned(home: Home, name: str, mode: Mode = "a") -> Iterator[zarr.Group]:
    """Opens the store unless it is another home's. Only the mode "a" creates it."""
    with storage_errors(home.zarr_url):
        try:
            # zarr would parse a string as a URL, and drop all after a # or a ?.
            url = f"{home.zarr_url}/{name}"
            store = (
                FsspecStore.from_url(url, dict(UNCACHED), read_only=mode == "r")
                if is_remote(url)
                else Path(url)
            )
            group = zarr.open_group(store, mode=mode, use_consolidated=False)
        except (FileNotFoundError, ImportError, ValueError) as error:
            raise UnreadableStoreError(
                f"cannot open {name}; check the zarr_url setting, or run `no2fill rebuild`: {error}"
            ) from None
        if mode == "a" and not group.attrs and next(group.keys(), None) is None:
            group.update_attributes({"home": home.id, "format": FORMAT})
        _check_owner(group, home, name)
        try:
            yield group
        # Each codec fails in its own way on a damaged chunk.
        except (RuntimeError, ValueError) as error:
            raise UnreadableStoreError(f"{name} is damaged ({error}); {REBUILD}") from None


def claim(home: Home, name: str) -> None:
    with open_owned(home, name):
        pass


def _check_owner(group: zarr.Group, home: Home, name: str) -> None:
    if "home" not in group.attrs:
        raise UnreadableStoreError(
            f"{name} names no home; if it is this one's, run `no2fill rebuild`"
        )
    if group.attrs["home"] != home.id:
        raise HomeError(f"the store {name} belongs to another home; give this one its own zarr_url")
    if group.attrs["format"] not in range(1, FORMAT + 1):
        raise HomeError(f"the store {name} was written by a newer no2fill; upgrade to open it")


def check_replaceable(home: Home, name: str) -> None:
    """A store too damaged to name its owner is taken for ours only inside the home."""
    try:
        claim(home, name)
    except UnreadableStoreError:
        if home.settings.zarr_url:
            raise HomeError(
                f"cannot tell whose {name} at zarr_url is; check that setting, and delete the "
                "store if it is this home's"
            ) from None


def delete(home: Home, name: str) -> None:
    if not is_remote(home.zarr_url):
        # The store is renamed first, so that a crash leaves a whole store or none.
        store, aside = Path(home.zarr_url, name), Path(home.zarr_url, f".deleted.{name}")
        shutil.rmtree(aside, ignore_errors=True)
        if store.exists():
            shutil.rmtree(store.rename(aside))
        return
    url = f"{home.zarr_url}/{name}"
    with remote_files(url) as files:
        if files.find(url):
            _mark_unfinished(home, url)
            if members := _members(files, url):
                files.rm(members)
            # S3 answers a refused deletion of many files with a success.
            if _members(files, url):
                raise StorageError(f"cannot use {url}: this login may not delete")
            files.rm_file(f"{url}/{_ROOT}")


def replace(home: Home, source: str, target: str) -> None:
    """In a bucket this takes many steps, so give the target its generation only afterwards."""
    delete(home, target)
    old, new = f"{home.zarr_url}/{source}", f"{home.zarr_url}/{target}"
    if not is_remote(home.zarr_url):
        Path(old).rename(new)
        return
    with remote_files(new) as files:
        _mark_unfinished(home, new)
        members = _members(files, old)
        files.copy(members, [new + each.rpartition(f"/{source}")[2] for each in members])
        files.cp_file(f"{old}/{_ROOT}", f"{new}/{_ROOT}")
    delete(home, source)


def _mark_unfinished(home: Home, url: str) -> None:
    """Leave only the owner's name, so that after a crash the next run makes the store anew."""
    attributes = {"home": home.id, "format": FORMAT}
    with remote_files(url) as files:
        root = {"zarr_format": 3, "node_type": "group", "attributes": attributes}
        files.pipe_file(f"{url}/{_ROOT}", json.dumps(root).encode())


def _members(files: Any, url: str) -> list[str]:
    root = f"/{url.rpartition('/')[2]}/{_ROOT}"
    return [each for each in files.find(url) if not each.endswith(root)]


def array(group: zarr.Group, name: str) -> zarr.Array[Any]:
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
        "crs", data=np.array(0, np.int32), attributes=cf.grid_mapping(), overwrite=True
    )


def consolidate(group: zarr.Group, attributes: Mapping[str, Any]) -> None:
    """Readers see new shapes and attributes all at once, when this is written."""
    group.update_attributes(dict(attributes))
    # xarray looks for consolidated metadata first, though the Zarr 3 specification lacks it.
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Consolidated metadata is currently not part")
        zarr.consolidate_metadata(group.store, group.path)


def update_prior_store(home: Home) -> None:
    """Writes `prior.zarr` again unless it already shows the home's current prior."""
    if name := home.record.prior:
        with open_owned(home, PRIOR_STORE) as group:
            is_current = group.attrs.get("prior") == name
        if not is_current:
            write_prior_store(home, name)


def write_prior_store(home: Home, name: str) -> None:
    with open_owned(home, PRIOR_STORE) as group:
        # The store names its prior only once it is whole.
        group.update_attributes({"prior": None})
        create_axes(group, home.grid.for_prior)
        group.create_array(
            "rgb",
            data=as_rgb(load(home, name)),
            chunks=(3, TILE_CELLS * PRIOR_ZOOM, TILE_CELLS * PRIOR_ZOOM),
            fill_value=np.nan,
            dimension_names=["band", "lat", "lon"],
            attributes=cf.PRIOR,
            overwrite=True,
        )
        described = origin(home, name).model_dump(mode="json")
        consolidate(group, cf.CONVENTIONS | {"prior": name} | described)
