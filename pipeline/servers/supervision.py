"""Starts an embedded server again if it dies under `serve`."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from pipeline.errors import No2fillError

_SECONDS_BETWEEN_LOOKS = 5

logger = logging.getLogger(__name__)


@contextmanager
def supervising(start_unless_running: Callable[[], object]) -> Iterator[None]:
    ended = threading.Event()

    def watch() -> None:
        said = ""
        while not ended.wait(_SECONDS_BETWEEN_LOOKS):
            try:
                start_unless_running()
                said = ""
            except (No2fillError, OSError) as error:
                if not said:
                    logger.error(said := f"A server is down, and cannot be started: {error}")

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        ended.set()
