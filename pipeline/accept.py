"""Accepts or refuses new files. The home keeps a copy of each one that it accepts.

Worker processes do the reading, because a damaged file can crash or hang a library.
"""

import os
import resource
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from datetime import date
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from threading import Lock
from typing import TYPE_CHECKING, Literal

from pipeline.core import days, workers
from pipeline.core.errors import BadInputError, HomeError, WorkerCrashedError, WorkerTimeoutError
from pipeline.core.files import checksum
from pipeline.core.text import printable
from pipeline.core.workers import Worker
from pipeline.home.folder import FORMAT, Home
from pipeline.home.inputs import (
    GRIDDED,
    Entry,
    Input,
    KeptInputs,
    Options,
    Original,
    options_kept_beside,
)
from pipeline.read import dating, instruments
from pipeline.read.formats import Format, detect, is_zip, refusing_damage, unzip
from pipeline.read.instruments import Instrument
from pipeline.read_through import inspect_granule, inspect_gridded, original_of_crop
from pipeline.regrid.files import contradicts, read_in_step
from pipeline.regrid.merge import open_kept_gridded, open_on_grid

if TYPE_CHECKING:
    from pipeline.regrid.cells import RegriddedFile

LARGEST_MEMORY_BYTES = 2**32
# The limit on processor time for reading a file: this base, and more for each byte.
BASE_SECONDS = 60
_SECONDS_PER_BYTE = 1e-5
_FILES_PER_CALL = 16
_KEPT_AT_ONCE = 8
# While a library reads a file, this file in the worker's folder holds its checksum.
_BEING_READ = ".being-read"


@dataclass(frozen=True)
class Outcome:
    """Says what became of one file. A file that cannot even be opened has no id."""

    name: str
    state: Literal["new", "known", "refused"]
    id: str | None
    reason: str = ""
    new_entry: Entry | None = None
    # A new file waits here until it is kept. A gridded one is first compared with the others.
    waiting_copy: Path | None = None

    @classmethod
    def refusal(cls, path: Path, input_id: str | None, reason: object) -> Outcome:
        return cls(printable(path.name), "refused", input_id, printable(str(reason)))


@dataclass(frozen=True)
class NewFiles:
    """`gridded` lists the gridded files that the home holds. A poll sets `restores` to False."""

    paths: Sequence[Path]
    options: Options
    gridded: Sequence[Entry]
    restores: bool = True


def accept_files(
    home: Home, new: NewFiles, advance: Callable[[int], object]
) -> list[list[Outcome]]:
    """Gives one outcome for a file, or one for each data file in a zip archive.

    Call this under the writer lock. `advance` is told how many more paths are done.
    """
    with home.scratch() as scratch, ThreadPoolExecutor(_KEPT_AT_ONCE) as threads:
        acceptor = Acceptor(home, new.options, scratch, BASE_SECONDS, new.restores)
        paths, granules = new.paths, _Granules(KeptInputs(home), threads)

        def accept(worker: Worker, some: Sequence[Path]) -> list[list[Outcome]]:
            outcomes = [[*map(granules.keep, x)] for x in acceptor.run_in(worker, some)]
            advance(len(some))
            return outcomes

        # Files go one at a time until the first has set the home's instrument.
        done: list[list[Outcome]] = []
        while len(done) < len(paths) and home.record.contents is None:
            done += accept(workers.input_workers()[0], [paths[len(done)]])
        rest = paths[len(done) :]
        size = max(min(len(rest) // workers.cores(), _FILES_PER_CALL), 1)
        shared = workers.share_among_workers(accept, days.batches(rest, size))
        done += [of_path for some in shared for of_path in some]
        granules.wait()
        entries = [x.new_entry for of_path in done for x in of_path if x.new_entry]
        spacing = dating.spacing_refusal(day for x in entries if x.is_bare_date for day in x.days)
        done = [*map(_Rivals(home, new.gridded, spacing).settle, done)]
        if entries and spacing and not KeptInputs(home).ids():
            home.update(contents=None)
        return done


class _Granules:
    """Keeps new granules on several threads, whose waits for the disk overlap with the reading."""

    def __init__(self, inputs: KeptInputs, threads: ThreadPoolExecutor) -> None:
        self._inputs, self._threads, self._lock = inputs, threads, Lock()
        self._keeping: dict[str, Future[None]] = {}

    def keep(self, outcome: Outcome) -> Outcome:
        entry, copy = outcome.new_entry, outcome.waiting_copy
        if not (entry and copy) or entry.input.kind == GRIDDED:
            return outcome
        with self._lock:
            # Another file may have had the same content.
            if (input_id := entry.input.id) in self._keeping:
                return Outcome(outcome.name, "known", input_id)
            self._keeping[input_id] = self._threads.submit(self._inputs.keep, entry, copy)
        return replace(outcome, waiting_copy=None)

    def wait(self) -> None:
        for each in self._keeping.values():
            each.result()


class _Rivals:
    """Keeps new gridded files in the order given, unless they contradict one that is kept.

    `spacing` is the reason, if there is one, to refuse all those that have only a bare date.
    """

    def __init__(self, home: Home, gridded: Sequence[Entry], spacing: str | None) -> None:
        self._spacing = spacing
        self._home, self._held = home, {each.input.id: each for each in gridded}

    def settle(self, outcomes: list[Outcome]) -> list[Outcome]:
        return [
            self._settle(x, x.new_entry, x.waiting_copy) if x.new_entry and x.waiting_copy else x
            for x in outcomes
        ]

    def _settle(self, outcome: Outcome, entry: Entry, copy: Path) -> Outcome:
        kept, inputs = entry.input, KeptInputs(self._home)
        earlier = self._held.get(kept.id)
        if earlier and earlier.input.options == kept.options and inputs.is_intact(earlier.input):
            return Outcome(outcome.name, "known", kept.id)
        if self._spacing and entry.is_bare_date and not earlier:
            return Outcome(outcome.name, "refused", kept.id, self._spacing)
        own_days = set(entry.days)
        shared = {
            each.input: sorted(own_days.intersection(each.days))
            for each in self._held.values()
            if each.input.revision == kept.revision and not own_days.isdisjoint(each.days)
            if each.input.id != kept.id
        }
        worker = workers.input_workers()[0]
        if shared and (found := worker.call(_contradiction, self._home, copy, kept, shared)):
            return Outcome(outcome.name, "refused", kept.id, found)
        inputs.keep(entry, copy)
        self._held[kept.id] = entry
        return outcome


def _contradiction(
    home: Home, path: Path, new: Input, rivals: Mapping[Input, Sequence[date]]
) -> str | None:
    """Gives the reason to refuse the new file, if there is one."""

    def open_file(kept: Input) -> AbstractContextManager[RegriddedFile]:
        return (
            open_on_grid(home, path, new.options) if kept is new else open_kept_gridded(home, kept)
        )

    days_of = {**rivals, new: sorted({day for each in rivals.values() for day in each})}
    for day, files in read_in_step(days_of, open_file):
        for rival in (x for x in files if x is not new and contradicts(files[new], files[x])):
            return (
                f"it contradicts {rival.name} for the same time of {day}, at the same revision. If "
                f"this file is right, either ingest it with --revision {new.revision + 1}, which "
                "replaces every other file and time of day on its ground and days, or first take "
                f"all of that file out with `no2fill inputs remove {rival.short_id}`. If they are "
                "different overpasses, give each its time, in its name if it has no time axis, as "
                f"in {day:%Y%m%d}T1315"
            )
    return None


@dataclass(frozen=True)
class Acceptor:
    home: Home
    options: Options
    scratch: Path
    base_seconds: float
    restores: bool = True
    # This maps the checksum of each file that has crashed or hung a worker to why it is refused.
    harmful: Mapping[str, str] = field(default_factory=dict)

    def run_in(self, worker: Worker, paths: Sequence[Path]) -> list[list[Outcome]]:
        """After a crash or a hang, it starts again and refuses the file that was being read."""
        with TemporaryDirectory(dir=self.scratch) as folder:
            try:
                return worker.call(self.accept, paths, Path(folder))
            except (WorkerCrashedError, WorkerTimeoutError) as error:
                if not (mark := Path(folder, _BEING_READ)).exists():
                    raise
                harmful = {**self.harmful, mark.read_text(): error.as_refusal}
        return replace(self, harmful=harmful).run_in(worker, paths)

    def accept(self, paths: Sequence[Path], folder: Path) -> list[list[Outcome]]:
        (folder / "copy").mkdir()
        with _memory_capped():
            return [list(self._accept_path(path, folder)) for path in paths]

    def _accept_path(self, path: Path, folder: Path) -> Iterator[Outcome]:
        if not path.is_file() or not os.access(path, os.R_OK):
            yield Outcome.refusal(path, None, "it is not a readable file")
        elif not is_zip(path):
            yield self._accept_file(path, folder)
        else:
            try:
                with TemporaryDirectory(dir=folder) as unpacked:
                    yield from (self._accept_file(x, folder) for x in unzip(path, Path(unpacked)))
            except BadInputError as error:
                yield Outcome.refusal(path, checksum(path), error)

    def _accept_file(self, path: Path, folder: Path) -> Outcome:
        name, inputs = printable(path.name), KeptInputs(self.home)
        state = _state(path)
        digest = input_id = checksum(path)
        try:
            with self._reading(path, digest, folder):
                instrument = _instrument_of_granule(path)
                original = original_of_crop(path, instrument) or Original.of_file(name, digest)
            input_id = original.input_id
            if not instrument and len(dates := dating.days_in_name(name)) == 1:
                input_id += f"-{dates[0]}"
            options = self.options.with_defaults_from(options_kept_beside(path, input_id))
            held = inputs.find(input_id)
            if earlier := held or inputs.removed.find(input_id):
                kept = earlier.input
                options = kept.options if instrument else options.with_defaults_from(kept.options)
                is_same = held and options == kept.options and inputs.is_intact(kept)
                if is_same or not (held or self.restores):
                    return Outcome(name, "known", input_id)
            kept_name = earlier.input.name if earlier else name
            with _deleted_afterwards(folder / "copy" / kept_name) as copy:
                with self._reading(path, digest, folder):
                    # The copy is what gets read, so that the home keeps what it checked.
                    if not self._copy(path, copy, instrument, original) or state != _state(path):
                        raise BadInputError(
                            "it changed while it was read; ingest it once it is complete"
                        )
                    instrument_name, entry = (
                        inspect_granule(self.home, copy, input_id, instrument)
                        if instrument
                        else inspect_gridded(self.home, copy, input_id, options)
                    )
                self._accept_instrument(instrument_name, options)
                waiting = copy.rename(Path(mkdtemp(dir=self.scratch), kept_name))
        except BadInputError as error:
            return Outcome.refusal(path, input_id, str(error).replace(f"{folder}/copy/", ""))
        return Outcome(name, "new", input_id, new_entry=entry, waiting_copy=waiting)

    def _copy(
        self, path: Path, copy: Path, instrument: Instrument | None, original: Original
    ) -> bool:
        """Makes the file that the home is to keep, and says whether it matches the original."""
        if not (reader := instrument and instrument.cropping_reader):
            return checksum(shutil.copyfile(path, copy)) == original.input_id
        reader.crop(path, copy, self.home.settings.screening, self.home.grid, original)
        return True

    def _accept_instrument(self, name: str, options: Options) -> None:
        try:
            self.home.accept_instrument(name)
        except BadInputError as error:
            if options.instrument and not self.options.instrument:
                raise BadInputError(
                    f"it was once ingested with --instrument {options.instrument}; if that was a "
                    f"mistake, pass the right one. Otherwise {error}"
                ) from None
            raise

    @contextmanager
    def _reading(self, path: Path, digest: str, folder: Path) -> Iterator[None]:
        if digest in self.harmful:
            raise BadInputError(self.harmful[digest])
        (mark := folder / _BEING_READ).write_text(digest)
        seconds = self.base_seconds + _SECONDS_PER_BYTE * path.stat().st_size
        try:
            with workers.processor_limit(seconds):
                yield
        finally:
            mark.unlink()


def migrate_home(home: Home) -> None:
    """Upgrades a home from format 1, which did not record how coarse its gridded inputs are."""
    if home.record.format < FORMAT:
        gridded = [each.input for each in KeptInputs(home).entries() if each.input.kind == GRIDDED]
        spans = workers.share_among_workers(
            lambda worker, kept: worker.call(_source_cells, home, kept), gridded
        )
        home.widen_source_cells(spans)
        home.update(format=FORMAT)


def _source_cells(home: Home, kept: Input) -> tuple[int, int]:
    try:
        with open_kept_gridded(home, kept) as file:
            return file.source_cells
    # A lost copy is reported when it is needed, and its cell size is noted when it is re-ingested.
    except HomeError:
        return 0, 0


def _instrument_of_granule(path: Path) -> Instrument | None:
    """Gives None for a gridded file."""
    if detect(path) is Format.GEOTIFF:
        from pipeline.read.geotiff import refuse_needed_sidecars  # noqa: PLC0415

        with refusing_damage():
            refuse_needed_sidecars(path)
    return instruments.of_granule(path)


def _state(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns


@contextmanager
def _deleted_afterwards(path: Path) -> Iterator[Path]:
    try:
        yield path
    finally:
        path.unlink(missing_ok=True)


@contextmanager
def _memory_capped() -> Iterator[None]:
    """Caps memory, since a small file can declare any array size and libraries believe it."""
    soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
    if not 0 <= soft <= LARGEST_MEMORY_BYTES:
        resource.setrlimit(resource.RLIMIT_DATA, (LARGEST_MEMORY_BYTES, hard))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, (soft, hard))
