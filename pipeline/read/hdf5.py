"""Reads small HDF5 datasets through h5py's low-level interface.

On a granule's few kilobytes, the high-level objects cost several times as much as the reading.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from h5py import h5a, h5d, h5f, h5s, h5t
from numpy.typing import NDArray

from pipeline.core.errors import BadInputError

_DOUBLE = np.dtype(np.float64)


@dataclass(frozen=True)
class Hdf5:
    _id: h5f.FileID
    # A larger dataset is refused unread.
    largest_values: int

    def __contains__(self, name: str) -> bool:
        return name.encode() in self._id

    def read(self, name: str, dtype: np.dtype[Any] | None = _DOUBLE) -> NDArray[Any]:
        """Reads a whole dataset as `dtype`, or as stored. Compound fields are matched by name."""
        try:
            dataset = h5d.open(self._id, name.encode())
        except KeyError:
            raise BadInputError(f"it has no {name}") from None
        if (size := prod(shape := dataset.shape)) > self.largest_values:
            raise BadInputError(f"{name} has {size} values; the limit is {self.largest_values}")
        values = np.zeros(shape, dataset.dtype if dtype is None else dtype)
        dataset.read(h5s.ALL, h5s.ALL, values, None if dtype is None else _memory_type(dtype))
        return values

    def texts(self, name: str) -> list[str]:
        return [_decode(each) for each in self.read(name, None).ravel()]

    def text(self, name: str, attribute: str) -> str:
        return _decode(self._attribute(name, attribute, ""))

    def number(self, name: str, attribute: str, default: float) -> float:
        return float(self._attribute(name, attribute, default))

    def _attribute(self, name: str, key: str, default: object) -> Any:
        """Granules store each attribute as an array of one element."""
        try:
            attribute = h5a.open(self._id, key.encode(), obj_name=name.encode())
        except KeyError:
            if h5a.exists(self._id, key.encode(), obj_name=name.encode()):
                raise
            return default
        values = np.empty(attribute.shape, attribute.dtype)
        attribute.read(values)
        return values.flat[0]


@contextmanager
def open_hdf5(path: Path, largest_values: int) -> Iterator[Hdf5]:
    file = h5f.open(os.fsencode(path), h5f.ACC_RDONLY)
    try:
        yield Hdf5(file, largest_values)
    finally:
        file.close()


@cache
def _memory_type(dtype: np.dtype[Any]) -> h5t.TypeID:
    return h5t.py_create(dtype)


def _decode(value: object) -> str:
    return (value.decode("latin-1") if isinstance(value, bytes) else str(value)).strip("\0 ")
