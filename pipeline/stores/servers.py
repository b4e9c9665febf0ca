"""Servers that outlive the command that started them.

A server inherits a lock on its pid file. The kernel drops the lock when the server is gone, so
neither a crash nor a reused pid can pass for a running server.
"""

import fcntl
import logging
import os
import random
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from pipeline.core.errors import No2fillError, ServerError
from pipeline.core.files import write_text
from pipeline.home.folder import Home

LOOPBACK = "127.0.0.1"

# Below the range that the kernel hands out to clients.
_PORTS = range(20000, 32000)
_START_SECONDS = 180
_STOP_SECONDS = 30
_LOG_LINES = 12

_SECONDS_BETWEEN_LOOKS = 5

logger = logging.getLogger(__name__)

SERVICE = "serve"

_COMMAND = "command-"
# A shell starts background jobs with SIGINT ignored, and Prefect takes SIGTERM for itself.
_STOP_REQUEST = signal.SIGUSR1
_GRACE_SECONDS = 3
_STOPPED = "ended by `no2fill stop`. Nothing is lost; run the command again to finish it"


@dataclass(frozen=True)
class Server:
    home: Home
    name: str

    @property
    def port(self) -> int:
        return int(self._file("port").read_text())

    @property
    def running(self) -> bool:
        with self._file("pid").open("a") as file:
            return not try_lock(file, fcntl.LOCK_SH)

    @property
    def has_run(self) -> bool:
        return self._file("pid").exists() and bool(self._file("pid").read_text())

    def choose_port(self) -> int:
        """Reuses the remembered port, unless something else has taken it since."""
        if not self._file("port").exists() or not _is_free(self.port):
            free = filter(_is_free, random.SystemRandom().sample(_PORTS, len(_PORTS)))
            write_text(self._file("port"), str(next(free)))
        return self.port

    def spawn(self, command: Sequence[str], **options: Any) -> None:
        with self._claim() as claim, self._file("log").open("ab") as log:
            child = subprocess.Popen(  # noqa: S603
                command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[claim.fileno()],
                start_new_session=True,
                **options,
            )
            claim.write(str(child.pid))
        threading.Thread(target=child.wait, daemon=True).start()

    @contextmanager
    def as_this_process(self) -> Iterator[None]:
        with self._claim() as claim:
            print(os.getpid(), file=claim, flush=True)
            yield

    def wait_until(self, ready: Callable[[], bool]) -> None:
        if not _within(_START_SECONDS, lambda: not self.running or ready()) or not self.running:
            lines = self._file("log").read_text(errors="replace").splitlines()[-_LOG_LINES:]
            raise ServerError(
                "\n".join([f"{self.name} did not start; {self._file('log')} ends:", *lines])
            )

    def stop(self, request: signal.Signals = signal.SIGTERM) -> bool:
        """Returns whether it was running."""
        if not self.running:
            return False
        _within(1, lambda: bool(self._file("pid").read_text()))
        pid = int(self._file("pid").read_text())
        for sent in (request, signal.SIGKILL):
            with suppress(ProcessLookupError):
                os.kill(pid, sent)
            if _within(_STOP_SECONDS, lambda: not self.running):
                return True
        raise ServerError(f"{self.name} (process {pid}) did not stop")

    def forget(self) -> None:
        self._file("pid").unlink(missing_ok=True)

    @contextmanager
    def _claim(self) -> Iterator[IO[str]]:
        with self._file("pid").open("a") as file:
            # Someone who only asks whether it runs holds the lock for an instant.
            if not _within(1, lambda: try_lock(file, fcntl.LOCK_EX)):
                raise ServerError(f"{self.name} is already running for {self.home.path}")
            file.truncate(0)
            yield file

    def _file(self, suffix: str) -> Path:
        return self.home.servers / f"{self.name}.{suffix}"


@contextmanager
def as_command(home: Home) -> Iterator[None]:
    """Lets `stop_commands` end this process, which would otherwise wait long for its servers."""

    def end() -> None:
        print(f"no2fill: {_STOPPED}", file=sys.stderr, flush=True)
        # Prefect's exit handlers would wait for the server that is about to stop.
        os._exit(1)

    def interrupt(*_: object) -> None:
        # The interrupt lets Prefect close the run, but a library may swallow it.
        if not deadline.is_alive():
            deadline.start()
        raise KeyboardInterrupt

    command, deadline = (
        Server(home, f"{_COMMAND}{os.getpid()}"),
        threading.Timer(_GRACE_SECONDS, end),
    )
    before = signal.signal(_STOP_REQUEST, interrupt)
    try:
        with command.as_this_process():
            try:
                yield
            finally:
                if deadline.is_alive():
                    end()
    finally:
        command.forget()
        signal.signal(_STOP_REQUEST, before)


def stop_commands(home: Home) -> bool:
    """Returns whether any command was running."""
    commands = [Server(home, path.stem) for path in home.servers.glob(f"{_COMMAND}*.pid")]
    were_running = [command.stop(_STOP_REQUEST) for command in commands]
    for command in commands:
        command.forget()
    return any(were_running)


def try_lock(file: IO[str], kind: int) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _is_free(port: int) -> bool:
    try:
        socket.create_server((LOOPBACK, port)).close()
    except OSError:
        return False
    return True


def _within(seconds: float, condition: Callable[[], bool]) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.03)
    return True


@contextmanager
def supervising(look_after: Callable[[], object]) -> Iterator[None]:
    """Calls `look_after` every few seconds, and logs only the first of a row of failures."""
    ended = threading.Event()

    def watch() -> None:
        said = ""
        while not ended.wait(_SECONDS_BETWEEN_LOOKS):
            try:
                look_after()
                said = ""
            except (No2fillError, OSError) as error:
                if not said:
                    logger.error(said := f"A server is down: {error}")

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        ended.set()
