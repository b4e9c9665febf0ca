"""Worker processes, for work that can crash or hang and for work that is shared among cores."""

import ctypes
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
from tempfile import mkdtemp
from typing import Self, cast

from pipeline.core.errors import No2fillError, WorkerCrashedError, WorkerError, WorkerTimeoutError

_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
# glibc would map each array of a few MB afresh, which takes a quarter of a fine grid's regridding.
_REUSING_MEMORY = {
    "MALLOC_MMAP_THRESHOLD_": str(2**23),
    "MALLOC_TRIM_THRESHOLD_": str(2**26),
    "MALLOC_ARENA_MAX": "1",
}
# Workers give way to the process that waits on them, and to the database's readers.
_NICENESS = 5
_CRASHES = (signal.SIGSEGV, signal.SIGBUS, signal.SIGABRT, signal.SIGFPE, signal.SIGILL)

# Each worker holds up to 0.2 GB. With more than this, the serial stages take most of the time.
_MOST_WORKERS = 4

_lent: set[Worker] = set()
_returned = threading.Condition()


@dataclass(frozen=True)
class _Process:
    child: subprocess.Popen[bytes]
    pipe: Connection
    temporary_folder: str


class Worker:
    """A worker process imports `modules` as it starts. If it dies, the next call starts another.

    A pool would not do. A multiprocessing pool imports this program's main module in each process,
    which under `serve` is all of Prefect. A loky pool hangs if a process dies as it answers.
    """

    def __init__(self, *modules: str) -> None:
        self._modules = modules
        self._process: _Process | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.end()

    def start(self, *more_modules: str) -> _Process:
        """Returns at once, so that its imports can run beside other work."""
        if self._process and self._process.child.poll() is not None:
            self.end()
        if self._process is None:
            (ours, theirs), folder = Pipe(), mkdtemp(prefix="no2fill-")
            own = {"PYTHONPATH": os.pathsep.join(sys.path), "TMPDIR": folder}
            with theirs:
                child = subprocess.Popen(  # noqa: S603
                    [
                        sys.executable,
                        "-P",
                        "-m",
                        __name__,
                        str(theirs.fileno()),
                        *self._modules,
                        *more_modules,
                    ],
                    stdin=subprocess.PIPE,
                    env=os.environ | _ONE_THREAD | _REUSING_MEMORY | own,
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

    def kill(self) -> None:
        """Makes a call that another thread has under way fail."""
        if process := self._process:
            process.child.kill()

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


def _serve(pipe: Connection, modules: Sequence[str]) -> None:
    os.nice(_NICENESS)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    gc.disable()
    for module in modules:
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
            reply = None, with_its_traceback(error)
        with suppress(BrokenPipeError):
            pipe.send(reply)
        del reply
        release_memory()


def release_memory() -> None:
    """Otherwise an idle process would keep much of what its largest task had needed."""
    ctypes.CDLL(None).malloc_trim(0)


def with_its_traceback(error: Exception) -> Exception:
    """A traceback is lost on the way from a worker, so an unexpected error gets it as a note."""
    if not isinstance(error, No2fillError):
        error.add_note(f"In a worker process: {''.join(traceback.format_tb(error.__traceback__))}")
    return error


def _end_with_parent() -> None:
    """An orphan would hold its memory, and its open pipes would keep a killed flow run's slot."""
    os.read(sys.stdin.fileno(), 1)
    shutil.rmtree(os.environ["TMPDIR"], ignore_errors=True)
    os._exit(0)


def all_cores() -> int:
    return len(os.sched_getaffinity(0))


def cores() -> int:
    return min(all_cores(), _MOST_WORKERS)


@cache
def input_workers() -> list[Worker]:
    """There is one worker process for each core, kept until this program ends."""
    return [Worker("pipeline.accept", "pipeline.tasks") for _ in range(cores())]


def start_input_workers(of_first: tuple[str, ...] = (), of_last: tuple[str, ...] = ()) -> None:
    """The first and the last also import these modules, while this process is still starting."""
    first, last = input_workers()[0], input_workers()[-1]
    for worker in input_workers():
        worker.start(*of_first * (worker is first), *of_last * (worker is last))


@contextmanager
def borrowed(from_the_last: bool = False) -> Iterator[Worker]:
    """Waits for one of the `input_workers` that no other thread has borrowed."""
    order = input_workers()[:: -1 if from_the_last else 1]
    with _returned:
        worker = _returned.wait_for(lambda: next((x for x in order if x not in _lent), None))
        assert worker  # noqa: S101
        _lent.add(worker)
    try:
        yield worker
    finally:
        with _returned:
            _lent.remove(worker)
            _returned.notify()


def interrupt_borrowed() -> None:
    with _returned:
        for worker in _lent:
            worker.kill()


def share_among_workers[Item, Result](
    work: Callable[[Worker, Item], Result], items: Sequence[Item]
) -> list[Result]:
    """Runs `work` on the items in parallel, and lends each call a worker process of its own."""

    def borrowing(item: Item) -> Result:
        with borrowed() as worker:
            return work(worker, item)

    with ThreadPoolExecutor(cores()) as threads:
        try:
            return list(threads.map(borrowing, items))
        except KeyboardInterrupt:
            interrupt_borrowed()
            raise


if __name__ == "__main__":
    _serve(Connection(int(sys.argv[1])), sys.argv[2:])
