"""The calls to eumdac. They run in a process of their own, which a deadline can end.

eumdac sets no timeouts and waits on a throttling reply for as long as it is told to.
"""

import logging
import shutil
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cache
from http import HTTPStatus
from pathlib import Path
from typing import Any, TypeVar
from xml.etree.ElementTree import ParseError

import requests
import urllib3
from eumdac.collection import Collection
from eumdac.datastore import DataStore
from eumdac.errors import EumdacError
from eumdac.token import AccessToken, URLs

from pipeline.errors import AccountError, DataStoreError, ProductError, UnavailableError

Result = TypeVar("Result")

GRANULES = "EO:EUM:DAT:METOP:NTO"
SCENES = "EO:EUM:DAT:MSG:HRSEVIRI"
CLOUD_MASKS = "EO:EUM:DAT:MSG:CLM"
KEY_PAGE = "https://api.eumetsat.int/api-key"

_TRANSPORT_FAILURES = (requests.RequestException, urllib3.exceptions.HTTPError)
_MALFORMED_REPLY = (AttributeError, KeyError, ParseError, TypeError, ValueError)


@dataclass(frozen=True)
class Account:
    url: str
    key: str = field(repr=False)
    secret: str = field(repr=False)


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


def call(
    account: Account, collection_id: str, function: Callable[..., Result], *arguments: object
) -> Result:
    # At DEBUG level eumdac logs the token.
    logging.getLogger("eumdac").disabled = True
    try:
        return function(_collection(account, collection_id), *arguments)
    except (EumdacError, *_TRANSPORT_FAILURES, *_MALFORMED_REPLY) as error:
        # eumdac renews a token by the clock alone; this makes the next attempt fetch a new one.
        _data_store.cache_clear()
        _collection.cache_clear()
        raise _explain(error, collection_id) from None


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


@cache
def _collection(account: Account, collection_id: str) -> Collection:
    return _data_store(account).get_collection(collection_id)


@cache
def _data_store(account: Account) -> DataStore:
    urls = URLs()
    urls.set("DEFAULT", "api", account.url.rstrip("/").replace("%", "%%"))
    token = AccessToken((account.key, account.secret), urls=urls)
    return DataStore(token)


def _explain(error: Exception, collection_id: str) -> DataStoreError:
    """The server's own words are left out, since they can quote the token."""
    details: dict[str, Any] = getattr(error, "extra_info", None) or {}
    status = details.get("status")
    # Only the token request raises a bare HTTPError.
    if isinstance(error, requests.HTTPError) and error.response is not None:
        status = error.response.status_code
        if status in (HTTPStatus.BAD_REQUEST, HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            return AccountError(
                f"EUMETSAT refused the key and secret; copy them again from {KEY_PAGE} into "
                "NO2FILL_EUMETSAT_KEY and NO2FILL_EUMETSAT_SECRET"
            )
    if status == HTTPStatus.FORBIDDEN:
        return AccountError(
            f"this account has not accepted the licence for {collection_id}; accept it under "
            "'My data licences' in your profile at https://user.eumetsat.int, then try again"
        )
    if status == HTTPStatus.NOT_FOUND:
        return ProductError("the Data Store does not have it (HTTP 404)")
    if status:
        return UnavailableError(f"the Data Store answered HTTP {status}")
    if isinstance(error, _TRANSPORT_FAILURES):
        return UnavailableError(f"the connection to the Data Store failed ({type(error).__name__})")
    return UnavailableError(f"the Data Store's reply is not understood ({type(error).__name__})")
