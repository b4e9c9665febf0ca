"""Runs jobs under faults while a reader watches, and compares the outcome with a clean run's."""

import multiprocessing
import os
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

import shapely
from sqlalchemy import make_url, text
from sqlalchemy.exc import DBAPIError

from pipeline.publish import zones
from pipeline.stores.database import engine_for, open_database
from tests.faults import jobs
from tests.support.recovering import assert_same, maps_of, problems

FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(["tests.faults.jobs", "pipeline.analyse.plot"])

_HALF_DAYS = text("""
    select day from no2.days
    full join (select distinct day, true as has_best_blocks from no2.best_blocks) m using (day)
    full join (select day, count(*) as blocks from no2.blocks group by 1) b using (day)
    left join no2.zone_sums z using (day)
    where (has_best_blocks, blocks, model is null, z.name) is distinct from (true, 30, false, 'a')
""")
_NEED_MAPS = (jobs.prior, jobs.promotion, jobs.rebuilding)


@dataclass
class Harness:
    new_home: object
    files: list
    prefect: dict
    log: object
    started: list = field(default_factory=list)

    def start(self, job, home, files=None, handicap=None):
        own = {x: y for x, y in os.environ.items() if x.startswith("NO2FILL_EUMETSAT")}
        arguments = job, home.path, files or self.files, own | self.prefect, self.log, handicap
        self.started.append(FORKS.Process(target=jobs.run, args=arguments))
        self.started[-1].start()
        return self.started[-1]

    def finish(self, process):
        process.join(120)
        assert process.exitcode is not None, "the job hangs"
        return process.exitcode

    def run(self, job, home, files=None):
        assert self.finish(self.start(job, home, files)) == 0, self.log.read_text()[-3000:]

    def home_for(self, job):
        home = self.new_home()
        with open_database(home) as engine:
            zones.add(engine, home, {"a": shapely.box(-9, 31, -6, 34).wkb}, replace=False)
        if job in _NEED_MAPS:
            self.run(jobs.ingest, home)
        return home

    def clean(self, job):
        """Its maps, and how many seconds it takes."""
        home, start = self.home_for(job), time.monotonic()
        self.run(job, home)
        return maps_of(home), time.monotonic() - start

    @contextmanager
    def trial(self, job, expected):
        """Do the harm inside this block. One plain run must then mend it."""
        home = self.home_for(job)
        with watched(home):
            yield home
            self.run(job, home)
        assert_same(maps_of(home), expected)
        assert problems(home) == []


@contextmanager
def watched(home):
    engine = engine_for(make_url(home.settings.database_url.get_secret_value()))
    ended, seen = threading.Event(), []

    def read():
        while not ended.wait(0.02):
            with suppress(DBAPIError), engine.connect() as connection:
                seen.append(connection.scalars(_HALF_DAYS).all())

    (reader := threading.Thread(target=read)).start()
    try:
        yield
    finally:
        ended.set()
        reader.join()
        engine.dispose()
    assert seen
    assert not any(seen), "a reader saw half a day"
