"""Progress bars on stderr."""

from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    TaskID,
    TextColumn,
    TimeRemainingColumn,
)

from models.interface import OnStep


def progress_bars(shown: bool = True) -> Progress:
    return Progress(
        TextColumn("{task.description}"),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(elapsed_when_finished=True),
        console=Console(stderr=True),
        redirect_stdout=False,
        disable=not shown,
    )


@contextmanager
def stage_bars() -> Iterator[OnStep]:
    """A log file cannot show a moving bar, so it gets a line at each tenth of a stage."""
    bars: dict[str, TaskID] = {}
    with progress_bars() as progress:

        def on_step(stage: str, done: int, total: int) -> None:
            if stage not in bars:
                bars[stage] = progress.add_task(stage)
            progress.update(bars[stage], completed=done, total=total)
            if not progress.console.is_terminal and done % max(total // 10, 100) == 0:
                progress.console.print(f"{stage}: {done}/{total}")

        yield on_step
