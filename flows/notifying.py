"""Sends an alert through the Prefect notification block that the settings name."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from prefect.blocks.abstract import NotificationBlock
from prefect.blocks.core import Block

from pipeline.errors import ServerError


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
    # Each kind of block fails in its own way, and their words can quote the webhook's secret URL.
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
