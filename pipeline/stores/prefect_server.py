"""The embedded Prefect server. Unlike the default, it has a login, one origin and no analytics."""

import logging
import os
import sys
from dataclasses import dataclass, field
from http import HTTPStatus
from http.client import HTTPConnection

from pipeline.home.folder import Home
from pipeline.stores import postgres
from pipeline.stores.servers import LOOPBACK, SERVICE, Server, stop_commands

NO_ANALYTICS = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
}

_NAME = "prefect"

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Access:
    ui_url: str
    how_to_log_in: str
    # This is USER:PASSWORD, which the UI asks for as one string.
    login: str = field(repr=False)
    client_environment: dict[str, str] = field(repr=False)


def start(home: Home) -> Access:
    """Start the server unless it runs. `wait` returns once it answers."""
    database = postgres.start(home, "prefect").set(drivername="postgresql+asyncpg")
    server, folder = Server(home, _NAME), home.servers / _NAME
    login = f"admin:{home.password('prefect-ui')}"
    folder.mkdir(exist_ok=True)
    with home.lock(_NAME):
        running = server.running
        ui_url = f"http://{LOOPBACK}:{server.port if running else server.choose_port()}"
        client = NO_ANALYTICS | {
            "PREFECT_HOME": str(folder),
            "PREFECT_PROFILES_PATH": str(folder / "profiles.toml"),
            "PREFECT_API_URL": f"{ui_url}/api",
            "PREFECT_API_AUTH_STRING": login,
        }
        if not running:
            logger.info("Starting Prefect at %s", ui_url)
            own = {
                "PREFECT_SERVER_API_AUTH_STRING": login,
                "PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS": ui_url,
                "PREFECT_SERVER_DATABASE_CONNECTION_URL": database.render_as_string(False),
                # A relative address also works through an SSH tunnel to another port.
                "PREFECT_SERVER_UI_API_URL": "/api",
                "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(folder / "ui"),
                "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
            }
            inherited = {
                name: value
                for name, value in os.environ.items()
                if not name.startswith(("PREFECT_", "NO2FILL_", "PG"))
            }
            address = ["--host", LOOPBACK, "--port", str(server.port)]
            command = [sys.executable, "-m", "prefect", "server", "start", *address]
            server.spawn(command, cwd=folder, env=inherited | client | own)
    how = f"log in as admin:PASSWORD, with the password in {home.servers}/prefect-ui.password"
    return Access(ui_url, how, login, client)


def revive(home: Home) -> None:
    if not (Server(home, _NAME).running and postgres.is_running(home)):
        logger.warning("An embedded server has stopped, and is being started again.")
        start(home)


def wait(home: Home) -> None:
    server = Server(home, _NAME)
    server.wait_until(lambda: _is_healthy(server.port))


def stop(home: Home) -> bool:
    with home.lock(_NAME):
        return Server(home, _NAME).stop()


def _is_healthy(port: int) -> bool:
    connection = HTTPConnection(LOOPBACK, port, timeout=5)
    try:
        connection.request("GET", "/api/health")
        return connection.getresponse().status == HTTPStatus.OK
    except OSError:
        return False
    finally:
        connection.close()


def stop_all(home: Home) -> list[str]:
    """Stops commands, `serve` and the servers, and returns the names of those that ran."""
    stopped = {
        "a running command": stop_commands(home),
        "the worker": Server(home, SERVICE).stop(),
        "Prefect": stop(home),
        "PostgreSQL": postgres.stop(home),
    }
    return [name for name, was_running in stopped.items() if was_running]
