"""The calls to eumdac. They run in a process of their own, which a deadline can end.

eumdac sets no timeouts and waits on a throttling reply for as long as it is told to.
"""

import logging
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from http import HTTPStatus
from pathlib import Path
from xml.etree.ElementTree import ParseError

import requests
import urllib3
from eumdac.collection import Collection
from eumdac.datastore import DataStore
from eumdac.errors import EumdacError
from eumdac.request import RequestError

from pipeline.core.errors import AccountError, DataStoreError, ProductError, UnavailableError
from pipeline.fetch.eumetsat_login import PORTAL, PORTAL_VARIABLES, Login, PortalToken, token_for

GRANULES = "EO:EUM:DAT:METOP:NTO"
SCENES = "EO:EUM:DAT:MSG:HRSEVIRI"
CLOUD_MASKS = "EO:EUM:DAT:MSG:CLM"

_TRANSPORT_FAILURES = (requests.RequestException, urllib3.exceptions.HTTPError)
_MALFORMED_REPLY = (AttributeError, KeyError, ParseError, TypeError, ValueError)


_token = cache(token_for)


@dataclass(frozen=True)
class Product:
    collection: str
    id: str
    start: datetime
    md5: str | None
    published: datetime

    @property
    def version(self) -> str:
        return self.md5 or self.published.isoformat()


def call[Result](
    login: Login, collection_id: str, function: Callable[..., Result], *arguments: object
) -> Result:
    # At DEBUG level eumdac logs the token.
    logging.getLogger("eumdac").disabled = True
    try:
        return function(_collection(login, collection_id), *arguments)
    except (EumdacError, *_TRANSPORT_FAILURES, *_MALFORMED_REPLY) as error:
        status = (getattr(error, "extra_info", None) or {}).get("status")
        # eumdac renews a token by the clock alone, so it would go on sending a revoked one.
        if status == HTTPStatus.UNAUTHORIZED:
            _token(login).discard()
        _collection.cache_clear()
        raise _explain(error, status, collection_id) from None


def oldest(collection: Collection) -> datetime | None:
    # No box: sorting within one hangs the service.
    product = collection.search(sort="start,time,1").first()
    return None if product is None else product.sensing_start.replace(tzinfo=UTC)


def search(
    collection: Collection, box: str | None, start: datetime, end: datetime
) -> list[Product]:
    dtstart, dtend = (time.astimezone(UTC).replace(tzinfo=None) for time in (start, end))
    results = collection.search(**({"bbox": box} if box else {}), dtstart=dtstart, dtend=dtend)
    products = [
        Product(
            collection=str(collection),
            id=str(each),
            start=each.sensing_start.replace(tzinfo=UTC),
            md5=each.md5 and each.md5.lower(),
            published=(each.ingested or each.sensing_end).replace(tzinfo=UTC),
        )
        for each in results
    ]
    # A page that shifts repeats one product, and can skip another.
    if (listed := len({each.id for each in products})) < results.total_results:
        raise UnavailableError(
            f"the Data Store listed {listed} of {results.total_results} products"
        )
    return products


def download(collection: Collection, product_id: str, path: Path) -> None:
    product = collection.datastore.get_product(str(collection), product_id)
    with product.open() as stream, path.open("wb") as file:
        shutil.copyfileobj(stream, file, 2**20)


def try_opening(collection: Collection, product_id: str) -> None:
    with collection.datastore.get_product(str(collection), product_id).open() as stream:
        stream.read(1)


def try_password(collection: Collection) -> None:
    if isinstance(token := collection.datastore.token, PortalToken):
        token.try_password()


@cache
def _collection(login: Login, collection_id: str) -> Collection:
    return DataStore(_token(login)).get_collection(collection_id)


def _explain(error: Exception, status: int | None, collection_id: str) -> DataStoreError:
    """The server's own words are left out, since they can quote the token."""
    if status in (HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND):
        # The Data Store is not known to keep these two statuses apart.
        kind = AccountError if status == HTTPStatus.FORBIDDEN else ProductError
        return kind(
            f"the Data Store answered HTTP {status}. The licence for {collection_id} may not be "
            f"accepted (see 'My data licences' at {PORTAL}), the old login with a key and secret "
            f"may have ended (set {PORTAL_VARIABLES}), or the product may have expired"
        )
    if status:
        return UnavailableError(f"the Data Store answered HTTP {status}")
    cause = error.__cause__ if isinstance(error, RequestError) else error
    if isinstance(cause, _TRANSPORT_FAILURES):
        return UnavailableError(f"the connection to the Data Store failed ({type(cause).__name__})")
    # eumdac raises this, with no status, when it cannot parse a throttling reply.
    if isinstance(error, RequestError):
        return UnavailableError(f"the Data Store answered HTTP {HTTPStatus.TOO_MANY_REQUESTS}")
    return UnavailableError(f"the Data Store's reply is not understood ({type(cause).__name__})")
