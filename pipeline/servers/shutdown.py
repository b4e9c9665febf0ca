"""Stops a home's processes, each before the one that it depends on."""

from pipeline.home import Home
from pipeline.servers import postgres, prefect_server
from pipeline.servers.process import Server

WORKER = "serve"


def stop_all(home: Home) -> list[str]:
    """Returns the names of those that were running."""
    stopped = {
        "the worker": Server(home, WORKER).stop(),
        "Prefect": prefect_server.stop(home),
        "PostgreSQL": postgres.stop(home),
    }
    return [name for name, was_running in stopped.items() if was_running]
