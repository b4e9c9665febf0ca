"""A loopback server that speaks the Data Store's protocol, as far as eumdac needs it."""

import base64
import json
import secrets
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

from pipeline.servers.process import LOOPBACK
from pipeline.simulator.holdings import Holdings
from pipeline.simulator.listing import Listing
from pipeline.sources.eumdac_calls import CLOUD_MASKS, GRANULES, SCENES

SEARCH = "/data/search-products/1.0.0/os"
DOWNLOAD = "/data/download/1.0.0/collections/"

_PARAMETERS = "".join(
    f'<Parameter name="{x}"/>' for x in ("dtstart", "dtend", "bbox", "sort", "set")
)
_DESCRIPTION = f'<OpenSearchDescription><Url type="application/json">{_PARAMETERS}</Url></OpenSearchDescription>'  # noqa: E501


@dataclass(frozen=True)
class Request:
    path: str
    query: Mapping[str, str]
    authorization: str


@dataclass(frozen=True)
class Reply:
    status: int
    body: bytes
    headers: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def json(cls, content: object, status: int = HTTPStatus.OK) -> "Reply":
        return cls(status, json.dumps(content).encode(), {"Content-Type": "application/json"})


class StandIn:
    def __init__(self, holdings: Holdings) -> None:
        self.holdings = holdings
        self.key, self.secret = secrets.token_hex(8), secrets.token_hex(8)
        self.token_seconds = 3600
        self.token_expiry: dict[str, float] = {}
        self._listed: dict[str, Callable[[], Listing]] = {}

    @contextmanager
    def serving(self) -> Iterator[dict[str, str]]:
        """Yields the variables that point no2fill here."""
        with ThreadingHTTPServer((LOOPBACK, 0), _handler(self)) as server:
            threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
            try:
                yield {
                    "NO2FILL_EUMETSAT_URL": f"http://{LOOPBACK}:{server.server_port}",
                    "NO2FILL_EUMETSAT_KEY": self.key,
                    "NO2FILL_EUMETSAT_SECRET": self.secret,
                }
            finally:
                server.shutdown()

    def answer(self, request: Request) -> Reply:
        if request.path == "/token":
            return self._token(request)
        if self.token_expiry.get(request.authorization.removeprefix("Bearer "), 0) < time.time():
            return Reply.json({"title": "Invalid credentials"}, HTTPStatus.UNAUTHORIZED)
        held = request.query.get("pi") in (GRANULES, SCENES, CLOUD_MASKS)
        if held and request.path == f"{SEARCH}dd":
            return Reply(HTTPStatus.OK, _DESCRIPTION.encode())
        if held and request.path == SEARCH:
            return self._search(request.query)
        if make := self._listed.get(request.path):
            product = make()
            name = {"Content-Disposition": f'attachment; filename="{product.id}.zip"'}
            return Reply(HTTPStatus.OK, product.archive, name)
        return Reply.json({"title": "Not found"}, HTTPStatus.NOT_FOUND)

    def _token(self, request: Request) -> Reply:
        login = base64.b64encode(f"{self.key}:{self.secret}".encode()).decode()
        if request.authorization != f"Basic {login}":
            return Reply.json({"error": "invalid_client"}, HTTPStatus.UNAUTHORIZED)
        token = secrets.token_hex(16)
        self.token_expiry[token] = time.time() + self.token_seconds
        return Reply.json({"access_token": token, "expires_in": self.token_seconds})

    def _search(self, query: Mapping[str, str]) -> Reply:
        start, end = (
            datetime.fromisoformat(query[key]).replace(tzinfo=UTC) if key in query else None
            for key in ("dtstart", "dtend")
        )
        box = [float(edge) for edge in query["bbox"].split(",")] if "bbox" in query else []
        found = self.holdings.search(query["pi"], start, end, box)
        if query.get("sort") != "start,time,1":
            found.reverse()
        features = []
        for make in found[int(query["si"]) :][: int(query["c"])]:
            features.append(make().feature(query["pi"]))
            self._listed[f"{DOWNLOAD}{query['pi']}/products/{features[-1]['id']}"] = make
        return Reply.json({"totalResults": len(found), "features": features})


def _handler(stand_in: StandIn) -> type[BaseHTTPRequestHandler]:
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            url, authorization = urlsplit(self.path), self.headers.get("Authorization", "")
            request = Request(unquote(url.path), dict(parse_qsl(url.query)), authorization)
            reply = stand_in.answer(request)
            with suppress(ConnectionError):
                self.send_response(reply.status)
                for name, value in {
                    "Content-Length": str(len(reply.body)),
                    **reply.headers,
                }.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(reply.body)

        do_POST = do_GET  # noqa: N815

        def log_message(self, *_: object, **__: object) -> None:
            """Requests are not worth a line each."""

    return Handler
