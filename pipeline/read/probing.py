"""Tries a netCDF file in a worker process, since damage can hang HDF5 beyond Ctrl-C's reach."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import h5py
import netCDF4

from pipeline.core.errors import (
    NamedInputError,
    WorkerCrashedError,
    WorkerTimeoutError,
)
from pipeline.core.workers import Worker, processor_limit

_SECONDS = 20


def probe(paths: Iterable[Path]) -> None:
    with Worker(__name__) as worker:
        for path in paths:
            try:
                if path.is_file() and h5py.is_hdf5(path):
                    worker.call(_open, path, _SECONDS)
            except (WorkerCrashedError, WorkerTimeoutError) as error:
                raise NamedInputError(f"{path}: {error.as_refusal}") from None


def _open(path: Path, seconds: float) -> None:
    # The real reader explains every other failure.
    with processor_limit(seconds), suppress(Exception):
        netCDF4.Dataset(path).close()
