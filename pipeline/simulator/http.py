"""A loopback web server that passes each request to a function."""

import json
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

from pipeline.servers.process import LOOPBACK


@dataclass(frozen=True)
class Request:
    path: str
    query: Mapping[str, str]
    form: Mapping[str, str]
    authorization: str


@dataclass(frozen=True)
class Reply:
    status: int
    body: bytes
    headers: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def json(cls, content: object, status: int = HTTPStatus.OK) -> Reply:
        return cls(status, json.dumps(content).encode(), {"Content-Type": "application/json"})


@contextmanager
def serving(answer: Callable[[Request], Reply]) -> Iterator[str]:
    """Yields the server's URL."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
            url, authorization = urlsplit(self.path), self.headers.get("Authorization", "")
            query, form = dict(parse_qsl(url.query)), dict(parse_qsl(body))
            reply = answer(Request(unquote(url.path), query, form, authorization))
            headers = {"Content-Length": str(len(reply.body)), **reply.headers}
            with suppress(ConnectionError):
                self.send_response(reply.status)
                for name, value in headers.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(reply.body)

        do_POST = do_GET  # noqa: N815

        def log_message(self, *_: object, **__: object) -> None:
            """Requests are not worth a line each."""

    with ThreadingHTTPServer((LOOPBACK, 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield f"http://{LOOPBACK}:{server.server_port}"
        finally:
            server.shutdown()
