"""From files to published maps."""

from collections.abc import Iterable
from datetime import date
from functools import partial
from pathlib import Path
from typing import Self

from prefect import flow
from pydantic import BaseModel, Field

from flows import runs, tasks
from flows.crews import Inputs, open_crew
from flows.running import Run, running
from pipeline import days
from pipeline.database import catalogue, published, queue
from pipeline.filling.filler import current_method
from pipeline.sources.discovery import find_files
from pipeline.sources.options import Options
from pipeline.stores import Stores

_FILES_PER_TASK = 400


class Files(BaseModel):
    """Prefect records only the count: it refuses parameters over 512 KiB."""

    count: int
    paths: list[Path] = Field(exclude=True)

    @classmethod
    def under(cls, paths: Iterable[Path]) -> Self:
        found = find_files(path.absolute() for path in paths)
        return cls(count=len(found), paths=found)


@flow(persist_result=False, flow_run_name="ingest")
def ingest(home: Path, files: Files, options: Options) -> str:
    """Take in granules and gridded files, and publish the days that they bear on."""
    with running(runs.begin(home)) as run:
        bar = run.progress.add_task("Files", total=files.count)
        for batch in days.batches(files.paths, _FILES_PER_TASK):
            advance = partial(run.progress.advance, bar)
            run.report.inputs += tasks.read(run.stores, batch, options, advance)
        make_maps(run)
    return run.report.summary


@flow(persist_result=False, flow_run_name="{first} to {last}")
def refill(home: Path, first: date, last: date) -> str:
    """Make a period's maps again with the current model and prior."""
    with running(runs.begin(home), is_named=True) as run:
        with run.stores.home.writing(), run.stores.engine.begin() as connection:
            method = current_method(run.stores.home)
            for day in published.mapped_days(connection, first, last):
                queue.pin(connection, day, method, "refill")
        make_maps(run)
    return run.report.summary


def make_maps(run: Run, may_spread: bool = True) -> None:
    """Work through the days that are out of date, oldest first."""
    stores, bar = run.stores, run.days_bar
    with stores.home.writing():
        with stores.engine.connect() as connection:
            batches = stores.pending_batches(connection)
        if waiting := sum(map(len, batches)):
            run.progress.update(bar.id, total=bar.completed + waiting, visible=True)
        with open_crew(stores, may_spread and len(batches) > 1) as crew:
            for turn in days.batches(batches, crew.size):
                measured = crew.regrid([_inputs(stores, batch) for batch in turn])
                for each in measured:
                    tasks.tile(stores, each)
                for filled in crew.fill(turn, measured):
                    run.report.note(tasks.publish(stores, filled))
                    run.progress.advance(bar.id, len(filled))


def _inputs(stores: Stores, batch: Iterable[queue.Pending]) -> Inputs:
    with stores.engine.connect() as connection:
        return catalogue.inputs_by_day(connection, [each.day for each in batch])
