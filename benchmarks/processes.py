"""Runs commands as a user would, and measures them."""

import os
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from tempfile import TemporaryFile
from threading import Thread

import psutil

NO2FILL = Path(sys.executable).with_name("no2fill")

_LOOK_SECONDS = 0.02


@dataclass(frozen=True)
class Cost:
    """`gigabytes` is the most that the command and its children held together."""

    seconds: float
    gigabytes: float = 0
    processor_seconds: float = 0

    def __str__(self) -> str:
        time = f"{1000 * self.seconds:.3g} ms" if self.seconds < 1 else f"{self.seconds:.4g} s"
        return f"{time}, {self.gigabytes:.2f} GB" if self.gigabytes and self.seconds > 1 else time


def timed(work: Callable[[], object], units: int = 1) -> Cost:
    start = time.perf_counter()
    work()
    return Cost((time.perf_counter() - start) / units)


def in_turns(*rivals: Callable[[], Cost], rounds: int = 5) -> list[Cost]:
    """The best of each. Taking turns, all meet the same changes in the machine's speed."""
    costs = [[rival() for rival in rivals] for _ in range(rounds)]
    return [min(each, key=lambda cost: cost.seconds) for each in zip(*costs, strict=True)]


def print_table(rows: Iterable[tuple[str, Cost, *tuple[Cost | None, ...]]]) -> None:
    """After no2fill's cost, a row has its peer's, and perhaps the release's."""
    print("| Path | no2fill | Peer | Times as fast | 0.1.0 | Times as fast |\n" + "|---" * 6 + "|")
    for name, ours, *others in rows:
        beside = (f"{x} | {x.seconds / ours.seconds:.3g}" if x else " | " for x in others)
        print(f"| {name} | {ours} | {' | '.join(beside)} |", flush=True)


def resident_gigabytes(processes: Iterable[psutil.Process]) -> float:
    total = 0
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            total += process.memory_info().rss
    return total / 1e9


def _high_water_gigabytes(pid: int) -> float:
    """Of one process. Looking now and then would miss a short peak."""
    found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(found[1]) * 1024 / 1e9 if found else 0


def run(command: Iterable[object], variables: Mapping[str, str], exits: int = 0) -> Cost:
    with TemporaryFile("w+") as log:
        start, peak, spent = time.perf_counter(), 0.0, dict[int, float]()
        process = psutil.Popen([*map(str, command)], env=variables, stdout=log, stderr=log)
        # This wakes the loop at once, and leaves the process to be reaped below.
        ended = Thread(target=os.waitid, args=(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT))
        ended.start()
        for look in count():
            ended.join(_LOOK_SECONDS)
            if not ended.is_alive():
                break
            peak = max(peak, _high_water_gigabytes(process.pid))
            # Finding the children is slow enough to disturb what is measured.
            if look % 10 == 0:
                family = [process, *process.children(recursive=True)]
                peak = max(peak, resident_gigabytes(family))
                with suppress(psutil.NoSuchProcess):
                    spent |= {each.pid: sum(each.cpu_times()[:2]) for each in family}
        seconds = time.perf_counter() - start
        if process.wait() != exits:
            log.seek(0)
            raise subprocess.SubprocessError(log.read())
    return Cost(seconds, peak, sum(spent.values()))
