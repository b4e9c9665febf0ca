"""Who regrids and fills. Whoever it is only reads: the flow's own process writes all stores."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import date
from functools import partial
from typing import Protocol

from flows import tasks
from pipeline.database.publishing import FilledDay
from pipeline.database.queue import Pending
from pipeline.filling.filler import load_filler
from pipeline.filling.lead_in import SlidingReader
from pipeline.inputs.archive import Input
from pipeline.regrid.merge import MeasuredDay, cells_of, satellites_of
from pipeline.stores import Stores

Inputs = dict[date, list[Input]]
Measured = dict[date, MeasuredDay]


class Crew(Protocol):
    """Each method takes up to `size` batches of days, and gives a result for each."""

    size: int

    def regrid(self, inputs: Sequence[Inputs]) -> list[Measured]: ...

    def fill(
        self, batches: Sequence[Sequence[Pending]], measured: Sequence[Measured]
    ) -> Iterator[list[FilledDay]]: ...


class ThisMachine:
    size = 1

    def __init__(self, stores: Stores) -> None:
        self._home, self._read = stores.home, SlidingReader(stores.cube.read_measured)

    def regrid(self, inputs: Sequence[Inputs]) -> list[Measured]:
        return [tasks.regrid(self._home, each) for each in inputs]

    def fill(
        self, batches: Sequence[Sequence[Pending]], measured: Sequence[Measured]
    ) -> Iterator[list[FilledDay]]:
        for batch, own in zip(batches, measured, strict=True):
            self._read.hold(cells_of(own))
            fillers = partial(load_filler, self._home)
            yield tasks.fill(batch, satellites_of(own), fillers, self._read)


@contextmanager
def open_crew(stores: Stores, may_spread: bool) -> Iterator[Crew]:
    if may_spread and stores.home.settings.dask_url:
        from flows.cluster import open_cluster  # noqa: PLC0415

        with open_cluster(stores.home) as cluster:
            yield cluster
    else:
        yield ThisMachine(stores)
