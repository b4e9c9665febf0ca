"""The `no2fill models` commands."""

from typing import Annotated

import typer

from flows.commands.arguments import PUBLISHED_STAY, open_home

app = typer.Typer(help="The home's models, and which one makes its maps.", no_args_is_help=True)


@app.command("list")
def list_() -> None:
    """Show each model's origin and scores."""
    from pipeline.learning.listing import describe_models

    print(describe_models(open_home()))


@app.command()
def promote(
    name: Annotated[str, typer.Argument(help="From `models list`, or a weights file.")],
) -> None:
    """Make the maps to come with this model. Name an earlier one to roll back."""
    from pipeline.filling import kept_models

    home = open_home()
    source = kept_models.find(home, name)
    with home.writing():
        print(f"{kept_models.promote(home, source)} is the current model.\n{PUBLISHED_STAY}")


@app.command()
def learn(
    steps: Annotated[
        int | None, typer.Option(min=1, max=10**6, help="By default, the learning_steps setting.")
    ] = None,
) -> None:
    """Do the weekly learning now: fine-tune, score, and promote a clear winner."""
    from flows.connect import connecting

    home = open_home()
    with connecting(home):
        from flows import learning
    print(learning.learn(home.path, steps))
