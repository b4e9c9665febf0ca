"""The flow that watches a home's health, sends its alerts and deletes its old runs."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from prefect import get_run_logger
from prefect.blocks.abstract import NotificationBlock
from prefect.blocks.core import Block

from flows.run import IDLE, begin_run, home_flow, home_path, name_idle_run, name_run, prune_runs
from pipeline.core.errors import AlertError, ServerError, SettingsError
from pipeline.home.folder import Home
from pipeline.operate.status import announce


@home_flow("watchdog")
def watchdog(spare_block: str | None = None) -> str:
    """Alert once when the home turns stale or degraded, and once when that clears.

    `spare_block` is the one to use while the settings cannot be read.
    """
    try:
        opened = begin_run()
    except SettingsError:
        return _announce(home_path(), spare_block)
    try:
        return _announce(opened.path, opened.settings.alert_block)
    finally:
        prune_runs(opened)


def _announce(home: Path, block: str | None) -> str:
    def send(subject: str, body: str) -> None:
        name_run(subject.removeprefix("no2fill "))
        get_run_logger().warning("%s\n%s", subject, body)
        if block:
            notify(block, subject, body)

    subject, standing = announce(home, block or "log", send)
    if not subject:
        outcome = f"alert stands: {', '.join(standing)}" if standing else IDLE
        name_idle_run(Home.existing(home), outcome)
    if standing:
        raise AlertError(" ".join(standing.values()))
    return subject or IDLE


def notify(block_name: str, subject: str, body: str) -> None:
    try:
        block = Block.load(block_name)
    except ValueError, KeyError:
        raise ServerError(
            f"Prefect has no block {block_name!r}; add it under Blocks in the UI, and set "
            "alert_block to its TYPE/NAME"
        ) from None
    if not isinstance(block, NotificationBlock):
        raise ServerError(f"{block_name} is not a notification block")
    try:
        with _unlogged(), block.raise_on_failure():
            block.notify(body, subject)  # type: ignore[unused-coroutine]
    # Each kind of block raises its own errors, whose messages can quote the webhook's secret URL.
    except Exception as error:  # noqa: BLE001
        status = getattr(getattr(error, "response", None), "status_code", None)
        cause = f"HTTP {status}" if status else type(error).__name__
        raise ServerError(f"{block_name} could not deliver the alert ({cause})") from None


@contextmanager
def _unlogged() -> Iterator[None]:
    logging.disable()
    try:
        yield
    finally:
        logging.disable(logging.NOTSET)
