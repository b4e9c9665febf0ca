"""The jobs of the flows, run in this process with no Prefect server."""

from contextlib import contextmanager

import numpy as np

from flows.report import Report
from models import registry
from pipeline.analyse.filled_file import fill_file
from pipeline.executor import Executor
from pipeline.fetch.source import Fetcher
from pipeline.home.inputs import Options
from pipeline.polling import Poller, source_of
from pipeline.read.formats import find_files
from pipeline.regrid.user_files import open_user_files
from pipeline.regrid.user_granules import Area
from pipeline.sync import ingest_files, open_stores, refill_days, remove_inputs
from tests.support.files import DAY
from tests.support.service import published


def run(home, job):
    """Returns the summary, or raises as a flow would."""
    executor, report = Executor(), Report()
    with open_stores(home.path) as stores:
        job(stores, executor, report)
    report.note(executor.changes)
    report.raise_if_incomplete()
    return report.summary


def ingest(home, *paths, **options):
    return run(home, lambda *parts: ingest_files(*parts, find_files(paths), Options(**options)))


def remove(home, *names):
    return run(home, lambda *parts: remove_inputs(*parts, [*map(str, names)]))


def refill(home, first, last):
    return run(home, lambda stores, executor, _: refill_days(stores, executor, first, last))


def fill(source, target, bounds=None, step=None, **options):
    with open_user_files(source, Options(**options), Area(bounds, step)) as files:
        fill_file(files, target, registry.find("history"), None, lambda *_: None)


@contextmanager
def _poller(stores, executor, report):
    with Fetcher.of(source_of(stores.home), stores.home.settings) as fetcher:
        yield Poller(stores, fetcher, executor, report)


def poll(home):
    def job(*parts):
        with _poller(*parts) as poller:
            poller.poll()

    return run(home, job)


def backfill(home, first, last):
    def job(*parts):
        with _poller(*parts) as poller:
            poller.backfill(first, last)

    return run(home, job)


def measured(home, when=DAY):
    result = published(home, when)
    return np.where(result.observed, result.no2, np.nan)


def in_small_tiles(monkeypatch):
    """A grid of a few hundred cells a side then has several tiles, and a strip for each 64 rows."""
    monkeypatch.setattr("models.windows._LARGEST_WHOLE_CELLS", 0)
    monkeypatch.setattr("models.windows._LARGEST_CORE_SIDE", 192)
    monkeypatch.setattr("pipeline.core.grid._STRIP_CELLS", 1)
