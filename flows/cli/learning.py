"""The commands that train, score and choose models."""

import json
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from datetime import date
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from flows.cli.arguments import (
    PUBLISHED_STAY,
    FirstDay,
    LastDay,
    PriorFile,
    check_order,
    check_output,
    open_home,
    with_file_options,
)

if TYPE_CHECKING:
    from pipeline.home.inputs import Options
    from pipeline.learn.series import DailySeries

app = typer.Typer()

SeriesPath = Annotated[
    Path | None,
    typer.Argument(exists=True, help="A netCDF file or a Zarr store. By default, the home's days."),
]
Seed = Annotated[int, typer.Option(min=0, max=2**32)]

models = typer.Typer(help="The home's models, and which one makes its maps.", no_args_is_help=True)


@app.command()
@with_file_options
def train(
    sources: Annotated[
        list[Path] | None,
        typer.Argument(
            exists=True, help="Files, folders or Zarr stores. By default, the home's days."
        ),
    ] = None,
    out: Annotated[Path, typer.Option(help="Where the weights go.")] = Path("model.safetensors"),
    model: Annotated[str, typer.Option(help="Which kind: history or paper.")] = "history",
    priors: Annotated[
        list[Path] | None,
        typer.Option(
            "--prior",
            exists=True,
            dir_okay=False,
            help="An RGB GeoTIFF of the ground. Give one for each series, in their order.",
        ),
    ] = None,
    last: LastDay = None,
    steps: Annotated[int, typer.Option(min=1, max=10**7)] = 4000,
    gome2_share: Annotated[
        float | None,
        typer.Option(min=0, max=1, help="Tiles seen through simulated GOME-2 footprints."),
    ] = None,
    hold_out: Annotated[
        bool, typer.Option(help="Keep later days and a block of ground for scoring.")
    ] = True,
    seed: Seed = 0,
    start: Annotated[
        str | None, typer.Option("--from", help="history: go on from this model, at a lower rate.")
    ] = None,
    smooth: Annotated[
        bool | None, typer.Option("--smooth", help="history: an easier GOME-2 view, to start on.")
    ] = None,
    finish: Annotated[
        bool | None, typer.Option("--finish", help="history: nearly all squared error, to end on.")
    ] = None,
    adversarial_weight: Annotated[
        float | None, typer.Option(min=0, max=1, help="paper: 0 trains on squared error alone.")
    ] = None,
    masks: Annotated[
        Literal["generated", "real"] | None, typer.Option(help="paper: the gaps that hide cells.")
    ] = None,
    mask_steps: Annotated[
        int | None, typer.Option(min=1, help="paper: updates of the mask generator.")
    ] = None,
    *,
    options: Options,
) -> None:
    """Train a model on one or more series of days. Run it again to resume."""
    check_output(out, (".safetensors",))

    from flows.progress import stage_bars
    from models import registry
    from pipeline.learn import training

    kinds = registry.kinds()
    if model not in kinds:
        raise typer.BadParameter(f"--model must be one of {', '.join(kinds)}")
    special = _given(adversarial_weight=adversarial_weight, masks=masks, mask_steps=mask_steps)
    special |= _given(smooth=smooth, finish=finish, **{"from": start})
    for name in special.keys() - kinds[model].options:
        owner = next(kind.name for kind in kinds.values() if name in kind.options)
        raise typer.BadParameter(f"--{name.replace('_', '-')} needs --model {owner}")

    chosen = special | _given(steps=steps, seed=seed, hold_out=hold_out, gome2_share=gome2_share)
    named: Sequence[Path | None] = sources if sources else [None]
    if priors and len(priors) != len(named):
        raise typer.BadParameter(f"give --prior once for each of the {len(named)} series")
    with ExitStack() as stack:
        dailies = [
            stack.enter_context(_opened(source, prior, last, options))
            for source, prior in zip_longest(named, priors or [])
        ]
        recipe = kinds[model].make_recipe(chosen, dailies[0].is_coarse)
        on_step = stack.enter_context(stage_bars())
        parent = registry.find(start) if start else None
        record = training.train(kinds[model], recipe, dailies, out, on_step, parent=parent)
    print(json.dumps(record, indent=2))


def _given(**options: object) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


@app.command()
@with_file_options
def evaluate(
    source: SeriesPath = None,
    out: Annotated[
        Path, typer.Option(file_okay=False, help="A folder for the table and the pictures.")
    ] = Path("evaluation"),
    model: Annotated[
        list[str] | None,
        typer.Option(help="A shipped model, or a weights file. Repeat it for more."),
    ] = None,
    prior: PriorFile = None,
    first: FirstDay = None,
    last: LastDay = None,
    truth: Annotated[
        Path | None,
        typer.Option(exists=True, help="Score the source's own gaps against this, hiding nothing."),
    ] = None,
    zone: Annotated[
        str | None, typer.Option(help="Score only in this zone of the home, or this file's shapes.")
    ] = None,
    seed: Seed = 0,
    *,
    options: Options,
) -> None:
    """Score models and baselines. Later days are hidden under real gaps."""
    check_order(first or date.min, last or date.max)

    from flows.progress import stage_bars
    from models import registry
    from pipeline.home import kept_models
    from pipeline.home.folder import default_path
    from pipeline.home.inputs import Options
    from pipeline.learn import evaluation, report
    from pipeline.learn.series import of_file
    from pipeline.learn.zone import cells_in_zone

    with ExitStack() as stack:
        daily = stack.enter_context(_opened(source, prior, last, options))
        answers = (
            stack.enter_context(of_file(truth, Options(nodata=options.nodata))) if truth else None
        )
        if source:
            paths = [registry.find(name) for name in model or ["history"]]
        else:
            home = open_home()
            paths = [kept_models.find(home, x) for x in model or [kept_models.current(home)]]
        candidates = evaluation.trained_candidates(paths, daily)
        candidates += evaluation.baseline_candidates(daily)
        plan = evaluation.plan_trials(daily, candidates, (first, last), answers, seed)
        if zone is not None:
            plan = plan.within(cells_in_zone(zone, daily.grid, default_path()))
        out.mkdir(parents=True, exist_ok=True)
        results = evaluation.evaluate(candidates, plan, stack.enter_context(stage_bars()))
    report.write_results(results, daily, out)
    print(f"{report.results_table(results, daily)}\n\nThe table and sample pictures are in {out}.")


@contextmanager
def _opened(
    source: Path | None, prior: Path | None, last: date | None, options: Options
) -> Iterator[DailySeries]:
    from pipeline.home.folder import default_path
    from pipeline.learn.series import Prior, of_file, of_home

    with ExitStack() as stack:
        opened = (
            stack.enter_context(of_file(source, options)) if source else of_home(default_path())
        )
        yield replace(
            opened,
            days=[day for day in opened.days if day <= (last or date.max)],
            prior=Prior.read(prior, opened.grid) if prior else opened.prior,
        )


@models.command("list")
def list_() -> None:
    """Show each model's origin and scores, and what the prior gains it."""
    from pipeline.learn.model_list import describe_models

    print(describe_models(open_home()))


@models.command()
def promote(
    name: Annotated[str, typer.Argument(help="From `models list`, or a weights file.")],
) -> None:
    """Make the maps to come with this model. Name an earlier one to roll back."""
    from pipeline.home import kept_models

    home = open_home()
    source = kept_models.find(home, name)
    with home.writer_lock():
        print(f"{kept_models.promote(home, source)} is the current model.\n{PUBLISHED_STAY}")


@models.command()
def learn(
    steps: Annotated[
        int | None, typer.Option(min=1, max=10**6, help="By default, the learning_steps setting.")
    ] = None,
) -> None:
    """Do the weekly learning now: fine-tune, score, and promote a clear winner."""
    from flows.connect import run_command

    print(run_command(open_home(), "flows.learn:learn", steps))
