"""Connects this process to its Prefect server, embedded or external, and runs a command's flow."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pkgutil import resolve_name
from typing import Self

from pydantic import BaseModel, Field

from pipeline.core.errors import ServerError
from pipeline.home.folder import Home
from pipeline.stores import prefect_server
from pipeline.stores.prefect_server import NO_ANALYTICS, Access
from pipeline.stores.servers import LOOPBACK, as_command

# A command's calls to Prefect give up in seconds. By default each would take a minute.
_COMMAND_RETRIES = "2"


class Many[Item](BaseModel):
    """Prefect records only the count of the items, because it refuses parameters over 512 KiB."""

    count: int
    items: list[Item] = Field(exclude=True)

    @classmethod
    def of(cls, items: list[Item]) -> Self:
        return cls(count=len(items), items=items)


def run_command(home: Home, flow: str, *arguments: object) -> str:
    """Runs the flow named `MODULE:FUNCTION`, and gives its summary. `no2fill stop` ends it."""
    os.environ.setdefault("PREFECT_CLIENT_MAX_RETRIES", _COMMAND_RETRIES)
    with as_command(home):
        with connecting(home):
            from flows.run import run_flow  # noqa: PLC0415

            function = resolve_name(flow)
        return run_flow(function, home, *arguments)


@contextmanager
def connecting(home: Home, console_level: str = "CRITICAL") -> Iterator[Access | None]:
    """Import Prefect inside this block, because it reads its settings once, on import.

    The embedded server, if any, starts meanwhile. The UI gets every log line. By default the
    terminal gets none, since commands report for themselves.
    """
    access = None if os.environ.get("PREFECT_API_URL") else prefect_server.start(home)
    if access:
        for name in ("PREFECT_API_KEY", "PREFECT_PROFILE", "PREFECT_UI_URL"):
            os.environ.pop(name, None)
    os.environ.update(access.client_environment if access else NO_ANALYTICS)
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", console_level)
    # Otherwise each run can end with a warning that its last events are still being sent.
    os.environ.setdefault("PREFECT_LOGGING_ROOT_LEVEL", "ERROR")
    logging.getLogger("EventsWorker").setLevel(logging.ERROR)
    # A proxy would be sent the logins meant for this machine's own servers.
    direct = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    if direct != "*":
        for name in ("no_proxy", "NO_PROXY"):
            os.environ[name] = ",".join(filter(None, [direct, LOOPBACK]))
    yield access
    if access:
        prefect_server.wait(home)
    else:
        _check_external()


def _check_external() -> None:
    import httpx  # noqa: PLC0415
    from prefect import get_client  # noqa: PLC0415

    try:
        with get_client(sync_client=True) as client:
            client.hello().raise_for_status()
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        response = getattr(error, "response", None)
        cause = type(error).__name__ if response is None else f"HTTP {response.status_code}"
        raise ServerError(
            f"the server at PREFECT_API_URL cannot be used ({cause}); check that address and "
            "PREFECT_API_AUTH_STRING, or unset both to use the embedded server"
        ) from None
