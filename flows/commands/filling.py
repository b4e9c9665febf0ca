"""`fill`, which needs no servers."""

from pathlib import Path
from typing import Annotated

import typer

from flows.commands.arguments import (
    InputFile,
    NoData,
    Prior,
    Scale,
    Units,
    Variable,
    check_output,
)

app = typer.Typer()


@app.command()
def fill(
    source: InputFile,
    target: Path,
    prior: Prior = None,
    model: Annotated[str, typer.Option(help="A shipped model, or a weights file.")] = "history",
    units: Units = None,
    scale: Scale = None,
    nodata: NoData = None,
    variable: Variable = None,
) -> None:
    """Fill a gridded file into a netCDF file. Needs no servers and no home."""
    check_output(target, (".nc", ".nc4"), source)

    from flows.progress import progress_bars
    from models import weights
    from pipeline.outputs.filled_file import fill_file
    from pipeline.sources.options import Options

    with progress_bars() as progress:
        bar = progress.add_task("Days", visible=False)
        fill_file(
            (source, target),
            weights.find(model),
            prior,
            Options(units=units, scale=scale, nodata=nodata, variable=variable),
            lambda done, total: progress.update(bar, completed=done, total=total, visible=True),
        )
    print(target)
