"""The simulated products that the stand-in Data Store holds."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import lru_cache, partial
from io import BytesIO

from pipeline import days
from pipeline.grid import MOROCCO
from pipeline.simulator import seviri_mask, seviri_native, seviri_scene
from pipeline.simulator.granule import file_name, simulate
from pipeline.simulator.listing import LATENCY, Listing, zipped
from pipeline.simulator.orbit import Overpass, overpasses
from pipeline.sources.eumdac_calls import GRANULES, SCENES


@dataclass
class Holdings:
    """Since `oldest`: every overpass of Morocco, and a SEVIRI scene and mask for each slot.

    Each is published two hours after it was sensed.
    """

    oldest: datetime
    clock: Callable[[], datetime] = days.now
    slot_interval: timedelta = timedelta(hours=1)

    def search(
        self, collection: str, start: datetime | None, end: datetime | None, box: list[float]
    ) -> list[Callable[[], Listing]]:
        """Oldest first. A product is simulated only when its listing is asked for."""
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
    name, content = f"{seviri_native.product_id(slot)}.nat", BytesIO()
    seviri_native.write_native(
        content, slot, seviri_scene.AROUND_MOROCCO, seviri_scene.counts(slot)
    )
    times = slot + timedelta(seconds=10), slot + seviri_native.SCAN
    return Listing(
        name, "MSG15", seviri_native.SATELLITE, "SEVIRI", *times, zipped(name, content.getvalue())
    )


@lru_cache(maxsize=16)
def _cloud_mask(slot: datetime) -> Listing:
    name = f"{seviri_mask.product_id(slot)}.grb"
    archive = zipped(name, seviri_mask.encode_mask(slot, seviri_scene.cloud_classes(slot)))
    return Listing(name, "MSGCLMK", seviri_native.SATELLITE, "SEVIRI", slot, slot, archive)
