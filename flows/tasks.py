"""The stages, each a named task in the Prefect UI. Each takes a batch of files or days."""

from collections.abc import Callable, Sequence
from datetime import date, datetime
from pathlib import Path

from flows.stages import stage
from pipeline.database import publishing
from pipeline.database.publishing import Change, FilledDay
from pipeline.filling.pending import fill_pending
from pipeline.health import skill
from pipeline.inputs import fetching
from pipeline.inputs.admission import Outcome, admitting
from pipeline.regrid.merge import MeasuredDay, cells_of, measure_shared
from pipeline.sources.data_store import DataStore
from pipeline.sources.eumdac_calls import Product
from pipeline.sources.options import Options
from pipeline.stores import Stores


@stage
def search(stores: Stores, data_store: DataStore, start: datetime, end: datetime) -> list[Product]:
    return data_store.search(stores.home.grid, start, end)


@stage
def download(
    data_store: DataStore, products: Sequence[Product], folder: Path, advance: Callable[[], None]
) -> fetching.Downloads:
    return fetching.download_all(data_store, products, folder, advance)


@stage
def read(
    stores: Stores, files: Sequence[Path], options: Options, advance: Callable[[int], None]
) -> list[Outcome]:
    with admitting(stores) as admission:
        return [each for of_file in admission.admit(files, options, advance) for each in of_file]


read_downloads = stage(fetching.admit_downloads).with_options(name="read")
regrid = stage(measure_shared).with_options(name="regrid")


@stage
def tile(stores: Stores, measured: dict[date, MeasuredDay]) -> None:
    stores.cube.write_measured(cells_of(measured))


fill = stage(fill_pending).with_options(name="fill")


@stage
def publish(stores: Stores, filled: Sequence[FilledDay]) -> dict[date, Change]:
    stores.cube.write_filled({each.day: each.maps for each in filled})
    return publishing.publish_all(stores.engine, stores.home, filled)


score = stage(skill.score)
