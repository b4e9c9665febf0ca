"""`published.jsonl`: which model and prior made each map, kept where it outlives the database."""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import date

from pipeline.core import days
from pipeline.home.folder import Home

_NAME = "published.jsonl"


def append(home: Home, methods: Mapping[date, ModelAndPrior]) -> None:
    now = days.now().isoformat(timespec="seconds")
    entries = ({"day": str(day), **vars(method), "at": now} for day, method in methods.items())
    lines = "\n".join(map(json.dumps, entries))
    with (home.path / _NAME).open("a+b") as file:
        # A crash can leave half a line, which must not swallow the next one.
        torn = file.tell() and os.pread(file.fileno(), 1, file.tell() - 1) != b"\n"
        file.write(b"\n" * torn + lines.encode() + b"\n")
        file.flush()
        os.fsync(file.fileno())


def latest_methods(home: Home) -> dict[date, ModelAndPrior]:
    path, methods = home.path / _NAME, {}
    for line in path.read_bytes().splitlines() if path.exists() else ():
        with suppress(ValueError):
            entry = json.loads(line)
            methods[date.fromisoformat(entry["day"])] = ModelAndPrior(
                entry["model"], entry["prior"]
            )
    return methods


@dataclass(frozen=True)
class ModelAndPrior:
    model: str
    prior: str | None


@dataclass(frozen=True)
class Pending:
    """This is a day that is waiting to be made, with the model and prior that it is to get."""

    day: date
    method: ModelAndPrior
