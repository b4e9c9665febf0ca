"""`prior build` on simulated full discs, beside eumdac and satpy chained by hand."""

import shutil
import sys
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import date, datetime
from functools import cache, partial
from io import BytesIO

from benchmarks.processes import NO2FILL, Cost, in_turns, print_table
from benchmarks.sites import Site, open_site
from benchmarks.targets import BY_HAND
from pipeline.core import days
from pipeline.core.grid import MOROCCO
from pipeline.prior.scenes import in_order_of_choice
from pipeline.simulator import seviri_scene
from pipeline.simulator.products import Listing, SimulatedProducts, zipped
from pipeline.simulator.seviri_files import FULL_DISC, write_native
from pipeline.simulator.stand_in import StandIn

SCENES = 8
READING = """
import gc, sys, datetime, pathlib
gc.disable()  # While it imports, as the worker of `prior build` does.
from pipeline.core.grid import MOROCCO
from pipeline.prior.seviri import clear_ground
gc.freeze()
gc.enable()
for folder in map(pathlib.Path, sys.argv[2:]):
    files = *folder.glob("*.nat"), *folder.glob("*.grb")
    clear_ground(*files, MOROCCO.for_prior, datetime.datetime.fromisoformat(sys.argv[1]))
"""
LAST = date(2025, 6, 30)


class FullDiscs(SimulatedProducts):
    def scene(self, slot: datetime) -> Listing:
        small = super().scene(slot)
        return replace(small, archive=full_disc(small.file_name, slot))


@cache
def full_disc(name: str, slot: datetime) -> bytes:
    write_native(content := BytesIO(), slot, FULL_DISC, seviri_scene.counts(slot, FULL_DISC))
    return zipped(name, content.getvalue())


def from_disk(
    site: Site, holdings: SimulatedProducts, slot: datetime
) -> Iterator[tuple[str, Cost, Cost]]:
    folder = site.folder / "scene"
    for listing in (holdings.scene(slot), holdings.cloud_mask(slot)):
        zipfile.ZipFile(BytesIO(listing.archive)).extractall(folder)
    ours = (sys.executable, "-c", READING, slot.isoformat())
    rivals = ours, (*BY_HAND, "scenes")
    costs = [
        in_turns(*(partial(site.run, *each, *[folder] * count) for each in rivals), rounds=3)
        for count in (1, 3)
    ]
    yield "A scene on disk, in a new process", *costs[0]
    yield "Each further scene on disk", *_each_further(*costs, more=2)


def from_store(
    site: Site, holdings: SimulatedProducts, slots: list[datetime]
) -> Iterator[tuple[str, Cost, Cost]]:
    with StandIn(holdings).serving() as account:
        site.variables.update(account)
        for count in (1, len(slots)):
            shutil.rmtree(site.home.path / "scenes", ignore_errors=True)
            ours = site.run(NO2FILL, "prior", "build", "--last", LAST, "--scenes", count)
            times = [f"{slot:%FT%R}" for slot in slots[:count]]
            peer = site.run(*BY_HAND, "prior", site.folder / "a.npy", *times)
            yield f"`prior build`, {count} scene(s)", ours, peer


def _each_further(few: Sequence[Cost], many: Sequence[Cost], more: int) -> list[Cost]:
    return [Cost((y.seconds - x.seconds) / more) for x, y in zip(few, many, strict=True)]


def main() -> None:
    holdings = FullDiscs(days.midnight(date(2025, 1, 1)))
    slots = in_order_of_choice(MOROCCO, LAST, 30, ())[:SCENES]
    for slot in slots:
        holdings.scene(slot), holdings.cloud_mask(slot)
    with open_site() as site:
        print_table([*from_disk(site, holdings, slots[0]), *from_store(site, holdings, slots)])
    full_disc.cache_clear()
