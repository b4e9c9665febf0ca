"""Worker processes, for work that can crash or hang and for work that is shared among cores."""

import gc
import os
import shutil
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from multiprocessing.connection import Connection, Pipe
from queue import SimpleQueue
from tempfile import mkdtemp
from typing import Self, cast

from pipeline.core.errors import WorkerCrashedError, WorkerError, WorkerTimeoutError

_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
_CRASHES = (signal.SIGSEGV, signal.SIGBUS, signal.SIGABRT, signal.SIGFPE, signal.SIGILL)

# Each worker holds up to 0.2 GB. With more than this, the serial stages take most of the time.
_MOST_WORKERS = 4


@dataclass(frozen=True)
class _Process:
    child: subprocess.Popen[bytes]
    pipe: Connection
    temporary_folder: str


class Worker:
    """A worker process imports `module` as it starts. If it dies, the next call starts another.

    A pool would not do. A multiprocessing pool imports this program's main module in each process,
    which under `serve` is all of Prefect. A loky pool hangs if a process dies as it answers.
    """

    def __init__(self, module: str) -> None:
        self._module = module
        self._process: _Process | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.end()

    def start(self) -> _Process:
        """Returns at once, so that its imports can run beside other work."""
        if self._process is None:
            (ours, theirs), folder = Pipe(), mkdtemp(prefix="no2fill-")
            own = {"PYTHONPATH": os.pathsep.join(sys.path), "TMPDIR": folder}
            with theirs:
                child = subprocess.Popen(  # noqa: S603
                    [sys.executable, "-P", "-m", __name__, self._module, str(theirs.fileno())],
                    stdin=subprocess.PIPE,
                    env=os.environ | _ONE_THREAD | own,
                    pass_fds=[theirs.fileno()],
                    # Ctrl-C is for the parent.
                    process_group=0,
                )
            self._process = _Process(child, ours, folder)
        return self._process

    def call[Result](
        self, function: Callable[..., Result], *arguments: object, seconds: float = 0
    ) -> Result:
        """`seconds` is a deadline, which the start of the process does not count against."""
        process = self.start()
        try:
            process.pipe.send((function, arguments, seconds))
            result, error = process.pipe.recv()
        except EOFError, OSError:
            status = process.child.wait()
            self.end()
            raise _loss(status) from None
        except BaseException:
            self.end()
            raise
        if error:
            raise error
        return cast("Result", result)

    def end(self) -> None:
        process, self._process = self._process, None
        if process:
            with process.child:
                process.child.kill()
            shutil.rmtree(process.temporary_folder, ignore_errors=True)


def processor_limit(seconds: float) -> AbstractContextManager[None]:
    """Limits a worker process's processor time, which a busy machine or slow disk cannot use up."""
    return _deadline(signal.ITIMER_PROF, seconds)


def renew_processor_limit() -> None:
    """Restarts the limit. Call this at each step of a long read."""
    _, seconds = signal.getitimer(signal.ITIMER_PROF)
    signal.setitimer(signal.ITIMER_PROF, seconds, seconds)


@contextmanager
def _deadline(timer: int, seconds: float) -> Iterator[None]:
    """The signal ends a worker process even inside a library's loop, or with its parent gone."""
    signal.setitimer(timer, seconds, seconds)
    try:
        yield
    finally:
        signal.setitimer(timer, 0)


def _loss(status: int) -> WorkerError:
    if -status in (signal.SIGALRM, signal.SIGPROF):
        return WorkerTimeoutError("a worker process passed its deadline")
    if -status in _CRASHES:
        return WorkerCrashedError(f"a worker process crashed ({signal.strsignal(-status)})")
    if status < 0:
        return WorkerError("a worker process was killed; the machine may be short of memory")
    return WorkerError("a worker process failed; its own error is above")


def _serve(module: str, pipe: Connection) -> None:
    threading.Thread(target=_end_with_parent, daemon=True).start()
    gc.disable()
    import_module(module)
    gc.freeze()
    gc.enable()
    reply: tuple[object, Exception | None]
    while True:
        try:
            function, arguments, seconds = pipe.recv()
        except EOFError, OSError:
            _end_with_parent()
        try:
            with _deadline(signal.ITIMER_REAL, seconds):
                reply = function(*arguments), None
        except Exception as error:  # noqa: BLE001
            error.add_note(
                f"In a worker process: {''.join(traceback.format_tb(error.__traceback__))}"
            )
            reply = None, error
        with suppress(BrokenPipeError):
            pipe.send(reply)
        del reply


def _end_with_parent() -> None:
    """An orphan would hold its memory, and its open pipes would keep a killed flow run's slot."""
    os.read(sys.stdin.fileno(), 1)
    shutil.rmtree(os.environ["TMPDIR"], ignore_errors=True)
    os._exit(0)


def cores() -> int:
    return min(len(os.sched_getaffinity(0)), _MOST_WORKERS)


@cache
def input_workers() -> list[Worker]:
    """There is one worker process for each core, kept until this program ends."""
    return [Worker("pipeline.accept") for _ in range(cores())]


def start_input_workers() -> None:
    for worker in input_workers():
        worker.start()


def share_among_workers[Item, Result](
    work: Callable[[Worker, Item], Result], items: Sequence[Item]
) -> list[Result]:
    """Runs `work` on the items in parallel, and lends each call a worker process of its own."""
    idle = SimpleQueue[Worker]()
    for worker in input_workers():
        idle.put(worker)

    def borrowing(item: Item) -> Result:
        worker = idle.get()
        try:
            return work(worker, item)
        finally:
            idle.put(worker)

    with ThreadPoolExecutor(cores()) as threads:
        try:
            return list(threads.map(borrowing, items))
        except KeyboardInterrupt:
            for worker in input_workers():
                worker.end()
            raise


if __name__ == "__main__":
    _serve(sys.argv[1], Connection(int(sys.argv[2])))
