import os
import signal
import tempfile
import time
from pathlib import Path

import pytest

from pipeline.core.errors import WorkerError, WorkerTimeoutError
from pipeline.core.workers import Worker, share_among_workers


def test_a_worker_outlives_errors_and_is_replaced_after_a_crash_or_a_hang():
    with Worker("os") as worker:
        first = worker.call(os.getpid)
        with pytest.raises(ValueError, match="invalid literal"):
            worker.call(int, "x")
        assert worker.call(os.getpid) == first != os.getpid()
        with pytest.raises(WorkerError, match="killed"):
            worker.call(os.kill, first, signal.SIGKILL)
        second = worker.call(os.getpid)
        with pytest.raises(WorkerTimeoutError):
            worker.call(time.sleep, 60, seconds=0.1)
        assert worker.call(os.getpid) not in (first, second)
        with pytest.raises(ProcessLookupError):
            os.kill(second, 0)


def test_shared_work_keeps_its_order():
    assert share_among_workers(lambda worker, x: worker.call(abs, x), range(0, -50, -1)) == list(
        range(50)
    )


def test_a_worker_leaves_no_temporary_file():
    with Worker("os") as worker:
        assert (made := Path(worker.call(tempfile.mkdtemp))).exists()
    assert not made.exists()


def test_a_worker_that_cannot_start_says_so():
    with Worker("no_such_module") as worker, pytest.raises(WorkerError, match="failed"):
        worker.call(int)
