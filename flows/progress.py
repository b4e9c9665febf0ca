"""Progress bars on stderr."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TaskID, TimeRemainingColumn

from models.interface import OnStep
from pipeline.core.text import unescaped


@contextmanager
def stage_bars(shown: bool = True) -> Iterator[OnStep]:
    """A log file cannot show a moving bar, so it gets a line at each tenth of a long stage."""
    bars: dict[str, TaskID] = {}
    columns = BarColumn(), MofNCompleteColumn(), TimeRemainingColumn(elapsed_when_finished=True)
    console = Console(file=unescaped(sys.stderr), quiet=not shown)
    with Progress(
        "{task.description}",
        *columns,
        console=console,
        redirect_stdout=False,
        redirect_stderr=False,
        disable=not shown,
    ) as progress:

        def on_step(stage: str, done: int, total: int) -> None:
            if stage not in bars:
                bars[stage] = progress.add_task(stage)
            progress.update(bars[stage], completed=done, total=total)
            if not console.is_terminal and done % max(total // 10, 100) == 0:
                console.print(f"{stage}: {done}/{total}")

        yield on_step
