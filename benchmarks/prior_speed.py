"""Times `prior build` on simulated full discs, beside eumdac and satpy chained by hand.

usage: python -m benchmarks.prior_speed SCENES...
"""

import os
import subprocess
import sys
import time
from dataclasses import replace
from datetime import date, datetime
from functools import cache
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory

from pipeline import days
from pipeline.grid import MOROCCO
from pipeline.seviri.slots import in_order_of_choice
from pipeline.simulator import seviri_scene
from pipeline.simulator.holdings import Holdings
from pipeline.simulator.listing import Listing, zipped
from pipeline.simulator.seviri_native import FULL_DISC, write_native
from pipeline.simulator.stand_in import StandIn

COMMAND = Path(sys.executable).with_name("no2fill")
LAST = date(2025, 6, 30)


class FullDiscs(Holdings):
    def scene(self, slot: datetime) -> Listing:
        small = super().scene(slot)
        return replace(small, archive=full_disc(small.file_name, slot))


@cache
def full_disc(name: str, slot: datetime) -> bytes:
    write_native(content := BytesIO(), slot, FULL_DISC, seviri_scene.counts(slot, FULL_DISC))
    return zipped(name, content.getvalue())


def measure(command: list[str | Path], variables: dict[str, str]) -> str:
    """Seconds, and the peak of the memory that the command and its children hold together."""
    started, peak_kb = time.monotonic(), 0
    process = subprocess.Popen(command, env=variables, stdout=sys.stderr, start_new_session=True)
    while process.poll() is None:
        sizes = subprocess.run(
            ["ps", "-o", "rss=", "-s", str(process.pid)], capture_output=True, check=False
        )
        peak_kb = max(peak_kb, sum(map(int, sizes.stdout.split())))
        time.sleep(0.1)
    if process.returncode:
        sys.exit(f"{command} failed")
    return f"{time.monotonic() - started:.1f} s, {peak_kb / 1e6:.2f} GB"


def main(counts: list[int]) -> None:
    holdings = FullDiscs(days.midnight(date(2025, 1, 1)))
    slots = in_order_of_choice(MOROCCO, LAST, 30, ())[: max(counts)]
    for slot in slots:
        holdings.scene(slot), holdings.cloud_mask(slot)
    print("| Scenes | `prior build` | By hand |\n|---|---|---|")
    with StandIn(holdings).serving() as account, TemporaryDirectory() as home:
        inherited = {
            k: x for k, x in os.environ.items() if not k.startswith(("NO2FILL", "PREFECT"))
        }
        variables = inherited | account | {"NO2FILL_HOME": home}
        build = [COMMAND, "prior", "build", "--last", str(LAST), "--scenes"]
        try:
            # Starts the servers.
            measure([*build, "1"], variables)
            for count in counts:
                for crop in Path(home, "scenes").iterdir():
                    crop.unlink()
                peer = [sys.executable, "benchmarks/by_hand.py", "prior", f"{home}/by-hand.npy"]
                peer += [f"{slot:%FT%R}" for slot in slots[:count]]
                ours = measure([*build, str(count)], variables)
                print(f"| {count} | {ours} | {measure(peer, variables)} |")
        finally:
            subprocess.run([COMMAND, "stop"], env=variables, check=True, stdout=sys.stderr)


if __name__ == "__main__":
    main([int(count) for count in sys.argv[1:]])
