"""The crops that a home keeps, one for each midday, and how a missing one is fetched."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path

from filelock import Timeout

from pipeline.errors import HomeError, ProductError
from pipeline.home import Home
from pipeline.seviri.cropping import Cropper
from pipeline.sources.data_store import DataStore
from pipeline.sources.eumdac_calls import CLOUD_MASKS, SCENES, Product

# Slots are 15 minutes apart, and a scan starts some seconds into its own.
_SLOT = timedelta(minutes=15)


@dataclass(frozen=True)
class Scenes:
    home: Home
    store: DataStore
    cropper: Cropper

    def __contains__(self, slot: object) -> bool:
        return isinstance(slot, datetime) and self.path(slot).exists()

    def path(self, slot: datetime) -> Path:
        return self.home.path / "scenes" / f"{slot:%Y-%m-%dT%H%M}.npz"

    def find(self, slot: datetime) -> tuple[Product, Product] | None:
        """The slot's scene and the cloud mask from the same satellite, if both are listed."""
        scenes, masks = (
            {
                product.id[:4]: product
                for product in self.store.listed(collection, slot - _SLOT / 3, slot + _SLOT * 4 / 3)
                if abs(product.start - slot) <= _SLOT / 3
            }
            for collection in (SCENES, CLOUD_MASKS)
        )
        satellite = max(scenes.keys() & masks.keys(), default=None)
        return None if satellite is None else (scenes[satellite], masks[satellite])

    def fetch(self, slot: datetime, scene: Product, mask: Product) -> None:
        """Keep the slot's crop. The downloads are deleted whatever happens."""
        folder = _downloads(self.home)
        try:
            # The mask first: it is small, and without it the scene is of no use.
            for product, name in ((mask, "cloud mask"), (scene, "scene")):
                try:
                    self.store.download(product, folder / f"{name}.zip")
                except ProductError as error:
                    raise ProductError(f"its {name} is missing: {error}") from None
            zips = folder / "scene.zip", folder / "cloud mask.zip"
            self.cropper.crop(zips, self.home.grid.for_prior, slot, self.path(slot))
        finally:
            shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def open_scenes(home: Home) -> Iterator[Scenes]:
    try:
        building = home.lock("prior").acquire(blocking=False)
    except Timeout:
        raise HomeError("another build of this home's prior is running") from None
    with building, DataStore(home) as store, Cropper() as cropper:
        cropper.start()
        # What a killed build left.
        shutil.rmtree(_downloads(home), ignore_errors=True)
        yield Scenes(home, store, cropper)


def _downloads(home: Home) -> Path:
    return home.path / "scenes" / "downloading"
