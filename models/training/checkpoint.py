"""Counts the steps of a run, saves its state as they pass, and resumes where it was stopped."""

import logging
import os
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from pickle import UnpicklingError

import torch
from torch import nn
from torch.optim import Optimizer

from models.errors import ModelError
from models.interface import OnStep

_STEPS_BETWEEN_SAVES = 200

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Checkpoint:
    """`run` identifies the recipe and the data, so that another run's state is never resumed."""

    folder: Path
    run: str
    on_step: OnStep

    def steps(
        self, stage: str, total: int, parts: Sequence[nn.Module | Optimizer]
    ) -> Iterator[int]:
        """Put `parts` back as they were saved, and yield the steps that remain."""
        path = self.folder / f"{stage}.pt"
        done = self._restore(path, parts)
        self.on_step(stage, done, total)
        for step in range(done, total):
            yield step
            if (step + 1) % _STEPS_BETWEEN_SAVES == 0 or step + 1 == total:
                self._save(path, parts, step + 1)
            self.on_step(stage, step + 1, total)

    def clear(self) -> None:
        for path in (*self.folder.glob("*.pt"), *self.folder.glob("*.partial")):
            path.unlink()
        with suppress(OSError):
            self.folder.rmdir()

    def _restore(self, path: Path, parts: Sequence[nn.Module | Optimizer]) -> int:
        if not path.exists():
            return 0
        try:
            # torch checks no checksum, and fails in many ways on a file that is no zip.
            with zipfile.ZipFile(path) as archive:
                if damaged := archive.testzip():
                    raise zipfile.BadZipFile(damaged)
            saved = torch.load(path, "cpu")
        except (RuntimeError, UnpicklingError, zipfile.BadZipFile) as error:
            raise ModelError(f"{path} is damaged; delete it to start that stage afresh") from error
        if saved["run"] != self.run:
            logger.warning("%s is from other data or options, so that stage starts afresh.", path)
            return 0
        for part, state in zip(parts, saved["parts"], strict=True):
            part.load_state_dict(state)
        return int(saved["done"])

    def _save(self, path: Path, parts: Sequence[nn.Module | Optimizer], done: int) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(".partial")
        with partial.open("wb") as file:
            states = [part.state_dict() for part in parts]
            torch.save({"run": self.run, "done": done, "parts": states}, file)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
