"""The simulated products that the stand-in Data Store lists and serves."""

import hashlib
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import lru_cache, partial
from io import BytesIO
from typing import Any

from pipeline.core import days
from pipeline.core.grid import MOROCCO
from pipeline.fetch.data_store import GRANULES, SCENES
from pipeline.prior.cropping import SIMULATED
from pipeline.simulator import seviri_scene
from pipeline.simulator.gome2 import Overpass, file_name, overpasses, simulate
from pipeline.simulator.seviri_files import (
    SATELLITE,
    SCAN,
    encode_mask,
    mask_id,
    scene_id,
    write_native,
)

LATENCY = timedelta(hours=2)


@dataclass(frozen=True)
class Listing:
    """`kind` is the product type; `archive` is what a download gives."""

    file_name: str
    kind: str
    platform: str
    instrument: str
    start: datetime
    end: datetime
    archive: bytes

    @property
    def id(self) -> str:
        return self.file_name.rpartition(".")[0]

    def feature(self, collection: str) -> dict[str, Any]:
        md5 = hashlib.md5(self.archive, usedforsecurity=False).hexdigest()
        return {
            "id": self.id,
            "geometry": {},
            "properties": {
                "identifier": self.id,
                "parentIdentifier": collection,
                "title": self.id,
                "date": f"{_stamp(self.start)}/{_stamp(self.end)}",
                "updated": _stamp(self.end + LATENCY),
                "acquisitionInformation": [
                    {
                        "platform": {"platformShortName": self.platform},
                        "instrument": {"instrumentShortName": self.instrument},
                        "acquisitionParameters": {},
                    }
                ],
                "productInformation": {"productType": self.kind, "size": len(self.archive) // 1024},
                "extraInformation": {"md5": md5},
                "links": {"sip-entries": [{"title": self.file_name}]},
            },
        }


def zipped(name: str, content: bytes) -> bytes:
    packed = BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        archive.comment = SIMULATED
        archive.writestr(zipfile.ZipInfo("manifest.xml"), "<manifest>simulated</manifest>")
        archive.writestr(zipfile.ZipInfo(name), content)
    return packed.getvalue()


def _stamp(time: datetime) -> str:
    return f"{time:%Y-%m-%dT%H:%M:%S}.000Z"


@dataclass
class SimulatedProducts:
    """Lists each overpass of Morocco since `oldest`, and a SEVIRI scene and mask for each slot.

    Each is published two hours after it was sensed.
    """

    oldest: datetime
    clock: Callable[[], datetime] = days.now
    slot_interval: timedelta = timedelta(hours=1)

    def search(
        self, collection: str, start: datetime | None, end: datetime | None, box: list[float]
    ) -> list[Callable[[], Listing]]:
        """The oldest comes first. A product is simulated only when its listing is asked for."""
        newest = self.clock() - LATENCY
        start, end = max(start or self.oldest, self.oldest), min(end or newest, newest)
        if collection == GRANULES:
            found = [x for x in self.between(start, end) if x.end <= newest]
            return [partial(self.granule, x) for x in found if not box or x.reaches(*box)]
        make = self.scene if collection == SCENES else self.cloud_mask
        return [partial(make, slot) for slot in self.slots(collection, start, end)]

    def between(self, start: datetime, end: datetime) -> list[Overpass]:
        return list(overpasses(MOROCCO, start, end))

    def slots(self, _: str, start: datetime, end: datetime) -> list[datetime]:
        first = start + (days.midnight(start.date()) - start) % self.slot_interval
        return [
            first + n * self.slot_interval for n in range((end - first) // self.slot_interval + 1)
        ]

    def granule(self, overpass: Overpass) -> Listing:
        return _granule(overpass)

    def scene(self, slot: datetime) -> Listing:
        return _scene(slot)

    def cloud_mask(self, slot: datetime) -> Listing:
        return _cloud_mask(slot)


@lru_cache(maxsize=1024)
def _granule(overpass: Overpass) -> Listing:
    name, platform = file_name(overpass), f"Metop-{overpass.satellite}"
    archive = zipped(name, simulate(overpass))
    return Listing(name, "O3MNTO", platform, "GOME-2", overpass.start, overpass.end, archive)


@lru_cache(maxsize=16)
def _scene(slot: datetime) -> Listing:
    name, content = f"{scene_id(slot)}.nat", BytesIO()
    write_native(content, slot, seviri_scene.AROUND_MOROCCO, seviri_scene.counts(slot))
    times = slot + timedelta(seconds=10), slot + SCAN
    return Listing(name, "MSG15", SATELLITE, "SEVIRI", *times, zipped(name, content.getvalue()))


@lru_cache(maxsize=16)
def _cloud_mask(slot: datetime) -> Listing:
    name = f"{mask_id(slot)}.grb"
    archive = zipped(name, encode_mask(slot, seviri_scene.cloud_classes(slot)))
    return Listing(name, "MSGCLMK", SATELLITE, "SEVIRI", slot, slot, archive)
