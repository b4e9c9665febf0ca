"""Has new files checked and kept, records them, and queues the days that they bear on."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

from sqlalchemy import Connection

from pipeline.accept import BEING_READ, Intake, Kept, Refused
from pipeline.core import days
from pipeline.core.errors import WorkerCrashedError, WorkerTimeoutError
from pipeline.core.workers import Worker, cores, input_workers, share_among_workers
from pipeline.home.folder import FORMAT, Home
from pipeline.home.inputs import GRIDDED, Options
from pipeline.stores import catalogue
from pipeline.sync import Stores

Taken = list[Kept | Refused]

_FILES_PER_CALL = 16


@dataclass(frozen=True)
class Outcome:
    name: str
    state: Literal["new", "known", "refused"]
    reason: str = ""
    reaches_grid: bool = True
    # Another gridded file of the same revision has some of its days.
    tied: bool = False
    pixels: Mapping[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Admission:
    home: Home
    connection: Connection

    def admit(
        self, paths: Sequence[Path], options: Options, advance: Callable[[int], object] = int
    ) -> list[list[Outcome]]:
        """One outcome for a file, or one for each data file in a zip archive."""
        with self.home.scratch() as scratch:
            taken = take_all(Intake(self.home, options, scratch), paths, advance)
        kept = [each for of_path in taken for each in of_path if isinstance(each, Kept)]
        known = catalogue.accepted(self.connection, [each.entry.input.id for each in kept])
        new: dict[str, Kept] = {}
        for each in kept:
            if not each.was_kept_before or each.entry.input not in known:
                new.setdefault(each.entry.input.id, each)
        catalogue.register(self.connection, [each.entry for each in new.values()])
        return [[self._outcome(each, new) for each in of_path] for of_path in taken]

    def _outcome(self, taken: Kept | Refused, new: Mapping[str, Kept]) -> Outcome:
        if isinstance(taken, Refused):
            if taken.id:
                catalogue.refuse(self.connection, taken.id, taken.name, taken.reason)
            return Outcome(taken.name, "refused", taken.reason)
        entry = taken.entry
        if new.get(entry.input.id) is not taken:
            return Outcome(taken.name, "known")
        tied = entry.input.kind == GRIDDED and catalogue.has_equal_rival(self.connection, entry)
        return Outcome(taken.name, "new", "", bool(entry.days), tied, entry.pixels)


@contextmanager
def admitting(stores: Stores) -> Iterator[Admission]:
    """A batch of files is recorded in one transaction, after their copies are safe."""
    home = stores.home
    with home.writing(), stores.engine.begin() as connection:
        home.check_screening()
        # An earlier release would read the inputs that are kept from now on without their scale.
        if home.record.format < FORMAT:
            home.update(format=FORMAT)
        yield Admission(home, connection)
        if contents := home.record.contents:
            catalogue.record_contents(connection, contents)


def take_all(
    intake: Intake, paths: Sequence[Path], advance: Callable[[int], object] = int
) -> list[Taken]:
    def take(helper: Worker, some: Sequence[Path]) -> list[Taken]:
        found = _take(intake, helper, some)
        advance(len(some))
        return found

    taken: list[Taken] = []
    # One at a time, until the first has fixed the home's instrument.
    while len(taken) < len(paths) and intake.home.record.contents is None:
        taken += take(input_workers()[0], [paths[len(taken)]])
    rest = paths[len(taken) :]
    size = max(min(len(rest) // cores(), _FILES_PER_CALL), 1)
    return taken + [
        each for some in share_among_workers(take, days.batches(rest, size)) for each in some
    ]


def _take(intake: Intake, helper: Worker, paths: Sequence[Path]) -> list[Taken]:
    """After a crash or a hang, again without the file that was being read."""
    while True:
        with TemporaryDirectory(dir=intake.scratch) as folder:
            try:
                return helper.call(intake.take, paths, Path(folder))
            except (WorkerCrashedError, WorkerTimeoutError) as error:
                if not (mark := Path(folder, BEING_READ)).exists():
                    raise
                blamed = {**intake.blamed, mark.read_text(): error.as_refusal}
                intake = replace(intake, blamed=blamed)
