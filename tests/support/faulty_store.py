"""The stand-in Data Store, with a log of requests and faults on demand."""

from dataclasses import dataclass, field, replace

from pipeline.core.settings import Settings
from pipeline.fetch.data_store import CLOUD_MASKS, SCENES, DataStore
from pipeline.fetch.source import Fetcher
from pipeline.home.folder import Home
from pipeline.simulator.gome2 import file_name
from pipeline.simulator.products import SimulatedProducts
from pipeline.simulator.stand_in import DOWNLOAD, Reply, StandIn


@dataclass
class EditableProducts(SimulatedProducts):
    withheld: set = field(default_factory=set)
    replaced: dict = field(default_factory=dict)

    def between(self, start, end):
        return [each for each in super().between(start, end) if each not in self.withheld]

    def slots(self, collection, start, end):
        found = super().slots(collection, start, end)
        return [slot for slot in found if (collection, slot) not in self.withheld]

    def granule(self, overpass):
        return self._edited(super().granule(overpass), overpass)

    def scene(self, slot):
        return self._edited(super().scene(slot), (SCENES, slot))

    def cloud_mask(self, slot):
        return self._edited(super().cloud_mask(slot), (CLOUD_MASKS, slot))

    def _edited(self, listing, key):
        return replace(listing, archive=self.replaced.get(key, listing.archive))


def open_store(path, **settings):
    """Fetches from the Data Store for a home at `path` that has no database."""
    home = replace(Home.open(path), settings=Settings(**settings))
    return Fetcher.of(DataStore.of(home), home.settings)


def status(code, content=None):
    return lambda _: Reply.json(content or {}, code)


def product_id(overpass):
    return file_name(overpass).removesuffix(".HDF5")


class FaultyStore(StandIn):
    def __init__(self, products):
        super().__init__(products)
        self.requests = []
        self.faults = []

    def fail(self, path, change, times=10**6):
        """Pass the next replies to paths that contain `path` through `change`."""
        self.faults.append([path, change, times])

    def answer(self, request):
        self.requests.append(request)
        reply = super().answer(request)
        for fault in self.faults:
            if fault[0] in request.path and fault[2] > 0:
                fault[2] -= 1
                return fault[1](reply)
        return reply

    def count(self, path):
        return sum(request.path == path for request in self.requests)

    @property
    def downloads(self):
        return [x.path.rpartition("/")[2] for x in self.requests if x.path.startswith(DOWNLOAD)]
