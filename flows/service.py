"""Starts and stops the whole service."""

import logging
from contextlib import nullcontext

from flows.connect import connecting
from pipeline.home import Home
from pipeline.inputs.fetching import check_can_fetch
from pipeline.servers import prefect_server
from pipeline.servers.process import Server
from pipeline.servers.shutdown import WORKER
from pipeline.servers.supervision import supervising
from pipeline.stores import open_stores

logger = logging.getLogger(__name__)


def serve(home: Home, pool: str | None) -> None:
    check_can_fetch(home)
    with Server(home, WORKER).as_this_process():
        with connecting(home, "WARNING") as access:
            from flows.schedule import serve_flows  # noqa: PLC0415
            from pipeline.filling.filler import current_method  # noqa: PLC0415

            # What would fail every poll fails here, where the operator is looking.
            with open_stores(home.path):
                current_method(home)
        if access:
            logger.info("Prefect UI: %s; %s", access.ui_url, access.how_to_log_in)
        logger.info("Polling every %g minutes. Ctrl-C stops.", home.settings.poll_minutes)
        # Runs start the embedded database themselves, but without Prefect there are no runs.
        with supervising(lambda: prefect_server.revive(home)) if access else nullcontext():
            serve_flows(home, pool)
