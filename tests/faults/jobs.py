"""What the harness interrupts. Each runs in a process of its own, forked with its imports done."""

import os
import random
import sys

from flows import maps
from flows.connect import Many
from flows.prior import build_prior
from flows.run import run_flow
from models import registry
from pipeline.executor import LocalWorkers
from pipeline.home import kept_models
from pipeline.home.folder import Home
from pipeline.home.inputs import Options
from pipeline.operate.rebuild import rebuild
from pipeline.stores.database import open_database
from tests.support.files import DAY, day

LAST = day(4)


def ingest(home, files):
    run_flow(maps.ingest, home, Many.of(list(files)), Options())


def backfill(home, _):
    run_flow(maps.backfill, home, DAY, LAST)


def prior(home, _):
    run_flow(build_prior, home, DAY, 1)
    run_flow(maps.refill, home, DAY, LAST)


def promotion(home, _):
    with home.writer_lock():
        kept_models.promote(home, registry.find("paper"))
    run_flow(maps.refill, home, DAY, LAST)


def rebuilding(home, _):
    with open_database(home) as engine:
        rebuild(engine, home, lambda *_: None)


def run(job, path, files, environment, log, handicap=None):
    from prefect.settings import temporary_settings  # noqa: PLC0415

    os.environ.update(environment)
    os.dup2(os.open(log, os.O_CREAT | os.O_APPEND | os.O_WRONLY), 2)
    with temporary_settings({x: y for x, y in environment.items() if x.startswith("PREFECT_")}):
        home = Home.open(path)
        if handicap:
            handicap()
        job(home, files)
    sys.stderr.flush()
    os._exit(0)


def exhaust_device(seed):
    """Simulated: the error that a worker passes on from CUDA, before or after it has written."""
    fill, has_written = LocalWorkers.fill, random.Random(seed).random() < 0.5

    def failing(*arguments):
        if has_written:
            fill(*arguments)
        raise RuntimeError("CUDA out of memory")

    LocalWorkers.fill = failing
