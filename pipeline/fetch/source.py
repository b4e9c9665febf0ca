"""The EUMETSAT Data Store, with a deadline on every call and a bound on its retries."""

from collections.abc import Callable
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Self

from tenacity import Retrying, retry_if_exception_type, stop_after_attempt, wait_exponential

from pipeline.core.errors import ProductError, UnavailableError, WorkerError, WorkerTimeoutError
from pipeline.core.files import checksum
from pipeline.core.grid import TURNS_DEGREES, Grid
from pipeline.core.workers import Worker
from pipeline.fetch import data_store as eumdac_calls
from pipeline.fetch.data_store import (
    GRANULES,
    SCENES,
    Product,
    call,
    download,
    oldest,
    search,
    try_opening,
    try_password,
)
from pipeline.fetch.eumetsat_login import find_login
from pipeline.home.folder import Home
from pipeline.read.formats import is_whole_zip

# With the default deadline, this lets 271 MB through at just over 1 Mbit/s.
_DEADLINES_PER_SCENE = 15


class DataStore:
    def __init__(self, home: Home) -> None:
        self.login, settings = find_login(home), home.settings
        self._deadline_seconds = settings.eumetsat_deadline_seconds
        self._helper = Worker(eumdac_calls.__name__)
        self._retrying = Retrying(
            retry=retry_if_exception_type((UnavailableError, ProductError)),
            stop=stop_after_attempt(settings.eumetsat_attempts),
            wait=wait_exponential(multiplier=0.5, exp_base=4, max=60),
            reraise=True,
        )

    def __enter__(self) -> Self:
        self._helper.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._helper.end()

    def try_password(self) -> None:
        """Logs in anew if there is a password, so that saved tokens cannot hide a wrong one."""
        self._retrying(self._call, GRANULES, try_password)

    def oldest(self) -> datetime | None:
        """When the oldest granule that the Data Store still holds was sensed."""
        return self._retrying(lambda: self._call(GRANULES, oldest))

    def search(self, grid: Grid, start: datetime, end: datetime) -> list[Product]:
        """Every granule over the grid in that time, oldest first."""
        found = {x for box in _boxes(grid) for x in self.listed(GRANULES, start, end, box)}
        return sorted(found, key=lambda product: (product.start, product.id))

    def listed(
        self, collection: str, start: datetime, end: datetime, box: str | None = None
    ) -> list[Product]:
        return self._retrying(self._call, collection, search, box, start, end)

    def download(self, product: Product, path: Path) -> None:
        """`path` stays only if it is whole and matches the product's checksum."""
        self._retrying(self._download_once, product, path)

    def try_opening(self, product: Product) -> None:
        """Start a download and drop it. Nothing else shows whether its licence is accepted."""
        self._retrying(self._call, product.collection, try_opening, product.id)

    def _download_once(self, product: Product, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            self._call(product.collection, download, product.id, path)
            if product.md5 is None:
                if not is_whole_zip(path):
                    raise ProductError("its download is not a whole zip archive")
            elif checksum(path, "md5") != product.md5:
                raise ProductError("its download does not match the Data Store's checksum")
        except BaseException:
            path.unlink(missing_ok=True)
            raise

    def _call[Result](
        self, collection: str, function: Callable[..., Result], *arguments: object
    ) -> Result:
        is_large = (collection, function) == (SCENES, download)
        seconds = self._deadline_seconds * (_DEADLINES_PER_SCENE if is_large else 1)
        try:
            job = partial(call, self.login, collection, function, *arguments)
            return self._helper.call(job, seconds=seconds)
        except WorkerTimeoutError:
            raise UnavailableError(
                f"the Data Store did not finish answering within {seconds:g} s"
            ) from None
        except WorkerError as error:
            raise UnavailableError(str(error)) from None


def _boxes(grid: Grid) -> list[str]:
    spans = [(max(grid.west + turn, -180), min(grid.east + turn, 180)) for turn in TURNS_DEGREES]
    south, north = max(grid.south, -90), min(grid.north, 90)
    return [f"{west:g},{south:g},{east:g},{north:g}" for west, east in spans if west < east]
