"""The stand-in Data Store, with a log of requests and faults on demand."""

from dataclasses import dataclass, field

from pipeline.simulator.holdings import Holdings
from pipeline.simulator.stand_in import DOWNLOAD, StandIn


@dataclass
class EditableHoldings(Holdings):
    withheld: set = field(default_factory=set)
    replaced: dict = field(default_factory=dict)

    def between(self, start, end):
        return [each for each in super().between(start, end) if each not in self.withheld]

    def archive(self, overpass):
        return self.replaced.get(overpass) or super().archive(overpass)


class FaultyStore(StandIn):
    def __init__(self, holdings):
        super().__init__(holdings)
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

    @property
    def downloads(self):
        return [x.path.removeprefix(DOWNLOAD) for x in self.requests if x.path.startswith(DOWNLOAD)]
