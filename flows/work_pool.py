"""Runs deployments as the process worker of a Prefect work pool."""

import asyncio
import signal
from contextlib import suppress

from prefect import get_client
from prefect.client.schemas.actions import WorkPoolCreate
from prefect.exceptions import ObjectAlreadyExists
from prefect.workers.process import ProcessWorker

from pipeline.errors import ServerError


def ensure(name: str) -> None:
    template = ProcessWorker.get_default_base_job_template()
    with get_client(sync_client=True) as client:
        try:
            pool = WorkPoolCreate(name=name, type=ProcessWorker.type, base_job_template=template)
            with suppress(ObjectAlreadyExists):
                client.create_work_pool(pool)
        except ValueError:
            raise ServerError(f"Prefect takes no work pool named {name!r}") from None
        if (kind := client.read_work_pool(name).type) != ProcessWorker.type:
            raise ServerError(f"the work pool {name} is of type {kind}, not {ProcessWorker.type}")


def work(name: str, limit: int) -> None:
    async def until_stopped() -> None:
        worker = ProcessWorker(name, limit=limit)
        running = asyncio.ensure_future(worker.start(printer=lambda *_: None))
        for request in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(request, running.cancel)
        with suppress(asyncio.CancelledError):
            await running

    asyncio.run(until_stopped())
