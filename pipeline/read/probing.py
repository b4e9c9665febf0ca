"""Tries a netCDF file in a worker process, since damage can hang HDF5 beyond Ctrl-C's reach."""

from contextlib import suppress
from pathlib import Path

import netCDF4

from pipeline.core.errors import BadInputError, WorkerCrashedError, WorkerTimeoutError
from pipeline.core.workers import Worker, processor_limit

_SECONDS = 20


def probe(path: Path) -> None:
    try:
        with Worker(__name__) as worker:
            worker.call(_open, path, _SECONDS)
    except (WorkerCrashedError, WorkerTimeoutError) as error:
        raise BadInputError(error.as_refusal) from None


def _open(path: Path, seconds: float) -> None:
    # The real reader explains every other failure.
    with processor_limit(seconds), suppress(Exception):
        netCDF4.Dataset(path).close()
