"""Downloads the products that a home lacks, and takes them in."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from pipeline.admission import Outcome, admitting
from pipeline.core import days
from pipeline.core.errors import HomeError, ProductError, UnavailableError
from pipeline.fetch.data_store import Product
from pipeline.fetch.eumetsat_login import find_login
from pipeline.fetch.source import DataStore
from pipeline.home.folder import Home
from pipeline.home.inputs import KeptInputs, Options
from pipeline.read.labels import GOME2
from pipeline.stores import catalogue
from pipeline.sync import Stores

# After this many in a row the service is down, and the rest would each wait out their deadlines.
_OUTAGE_FAILURES = 3


@dataclass(frozen=True)
class Downloads:
    files: dict[Product, Path]
    failures: dict[Product, str]


def check_can_fetch(home: Home) -> None:
    find_login(home)
    contents = home.record.contents
    if contents and GOME2 not in contents.instrument:
        raise HomeError(
            f"this home holds {contents.instrument}, and the Data Store's granules are {GOME2}; "
            "use a separate home for each instrument"
        )


def poll_start(stores: Stores, data_store: DataStore) -> datetime:
    """The look-back before the last complete search; at first, the Data Store's oldest granule."""
    with stores.engine.connect() as connection:
        searched = catalogue.searched_until(connection)
    if searched is not None:
        return searched - stores.home.settings.look_back_days * days.ONE_DAY
    oldest = data_store.oldest() or days.now()
    # From here on, only the poll's progress makes days final.
    with stores.engine.begin() as connection:
        catalogue.advance_search(connection, oldest)
    return oldest


def not_yet_downloaded(
    stores: Stores, products: Sequence[Product], retry_refused: bool
) -> list[Product]:
    with stores.engine.connect() as connection:
        ids = (product.id for product in products)
        known = catalogue.downloaded(connection, ids, or_refused=not retry_refused)
    return [product for product in products if (product.id, product.version) not in known]


def download_all(
    data_store: DataStore, products: Sequence[Product], folder: Path, advance: Callable[[], None]
) -> Downloads:
    downloads, in_a_row, outage = Downloads({}, {}), 0, ""
    for number, product in enumerate(products):
        # The id is the server's text, so it does not get to choose a path.
        path = folder / str(number) / f"{re.sub(r'[^-A-Za-z0-9_]', '_', product.id)[:200]}.zip"
        try:
            if in_a_row >= _OUTAGE_FAILURES:
                raise UnavailableError(outage)
            data_store.download(product, path)
            downloads.files[product], in_a_row = path, 0
        except UnavailableError as error:
            downloads.failures[product] = outage = str(error)
            in_a_row += 1
        except ProductError as error:
            downloads.failures[product] = str(error)
        advance()
    return downloads


def admit_downloads(stores: Stores, files: Mapping[Product, Path]) -> dict[Product, list[Outcome]]:
    with admitting(stores) as admission:
        found = admission.admit(list(files.values()), Options())
        outcomes = dict(zip(files, found, strict=True))
        for product, path in files.items():
            if refused := any(outcome.state == "refused" for outcome in outcomes[product]):
                KeptInputs(stores.home).keep_refused(path)
            catalogue.record_download(admission.connection, product.id, product.version, refused)
    return outcomes
