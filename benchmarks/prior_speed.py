"""`prior build` on simulated full discs, beside eumdac and satpy chained by hand."""

import shutil
from collections.abc import Iterator
from dataclasses import replace
from datetime import date, datetime
from functools import cache
from io import BytesIO

from benchmarks.command_speed import BY_HAND
from benchmarks.processes import NO2FILL, Cost, print_table
from benchmarks.sites import Site, open_site
from pipeline import days
from pipeline.grid import MOROCCO
from pipeline.seviri.slots import in_order_of_choice
from pipeline.simulator import seviri_scene
from pipeline.simulator.holdings import Holdings
from pipeline.simulator.listing import Listing, zipped
from pipeline.simulator.seviri_native import FULL_DISC, write_native
from pipeline.simulator.stand_in import StandIn

SCENES = 8
LAST = date(2025, 6, 30)


class FullDiscs(Holdings):
    def scene(self, slot: datetime) -> Listing:
        small = super().scene(slot)
        return replace(small, archive=full_disc(small.file_name, slot))


@cache
def full_disc(name: str, slot: datetime) -> bytes:
    write_native(content := BytesIO(), slot, FULL_DISC, seviri_scene.counts(slot, FULL_DISC))
    return zipped(name, content.getvalue())


def compare(site: Site) -> Iterator[tuple[str, Cost, Cost]]:
    holdings = FullDiscs(days.midnight(date(2025, 1, 1)))
    slots = in_order_of_choice(MOROCCO, LAST, 30, ())[:SCENES]
    for slot in slots:
        holdings.scene(slot), holdings.cloud_mask(slot)
    costs = []
    with StandIn(holdings).serving() as account:
        site.variables.update(account)
        for count in (1, SCENES):
            shutil.rmtree(site.home.path / "scenes", ignore_errors=True)
            ours = site.run(NO2FILL, "prior", "build", "--last", LAST, "--scenes", count)
            times = [f"{slot:%FT%R}" for slot in slots[:count]]
            costs.append((ours, site.run(*BY_HAND, "prior", site.folder / "a.npy", *times)))
            yield f"`prior build`, {count} scene(s)", *costs[-1]
    more = ((all_.seconds - one.seconds) / (SCENES - 1) for one, all_ in zip(*costs, strict=True))
    yield "Each further scene", *map(Cost, more)


def main() -> None:
    with open_site() as site:
        print_table(compare(site))
