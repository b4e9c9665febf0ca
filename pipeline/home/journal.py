"""`published.jsonl`: which model and prior made each map, kept where it outlives the database."""

import json
import os
from contextlib import suppress
from dataclasses import dataclass
from datetime import date

from pipeline.core import days
from pipeline.home.folder import Home

_NAME = "published.jsonl"


def append(home: Home, day: date, method: ModelAndPrior) -> None:
    now = days.now().isoformat(timespec="seconds")
    line = json.dumps({"day": str(day), "model": method.model, "prior": method.prior, "at": now})
    with (home.path / _NAME).open("a+b") as file:
        # A crash can leave half a line, which must not swallow the next one.
        torn = file.tell() and os.pread(file.fileno(), 1, file.tell() - 1) != b"\n"
        file.write(b"\n" * torn + line.encode() + b"\n")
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
