"""A loopback receiver of alerts, behind a real Prefect notification block."""

import json
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, HTTPServer
from uuid import uuid4


@dataclass
class Inbox:
    secret: str = field(default_factory=lambda: uuid4().hex)
    block: str = ""
    status: int = 200
    received: list = field(default_factory=list)

    def subjects(self):
        """Those since the last call."""
        found, self.received = [each["subject"] for each in self.received], []
        return found


@contextmanager
def receiving():
    from prefect.blocks.notifications import CustomWebhookNotificationBlock  # noqa: PLC0415

    inbox, name = Inbox(), f"ops-{uuid4().hex[:8]}"

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            inbox.received += [message] if inbox.status == 200 else []
            self.send_response(inbox.status)
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        CustomWebhookNotificationBlock(
            name=name,
            url=f"http://127.0.0.1:{server.server_port}/{inbox.secret}",
            json_data={"subject": "{{subject}}", "body": "{{body}}"},
        ).save(name)
        inbox.block = f"custom-webhook/{name}"
        yield inbox
        server.shutdown()
