"""The `no2fill` command."""

import logging
import sys

import typer

from flows.commands import (
    analysts,
    filling,
    health,
    home_models,
    priors,
    publishing,
    recovery,
    results,
    serving,
    training,
)
from flows.memory import reuse_freed_memory
from models.errors import ModelError
from pipeline.errors import No2fillError

# Typer's own tracebacks can print local variables, and with them passwords.
app = typer.Typer(
    help="Complete daily NO2 maps from cloud-holed satellite data.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.add_typer(serving.app)
app.add_typer(publishing.app)
app.add_typer(results.app)
app.add_typer(filling.app)
app.add_typer(training.app)
app.add_typer(home_models.app, name="models")
app.add_typer(priors.app, name="prior")
app.add_typer(analysts.zones, name="zones")
app.add_typer(analysts.layers, name="layers")
app.add_typer(health.app)
app.add_typer(recovery.app)


def main() -> None:
    reuse_freed_memory()
    for package in ("flows", "models", "pipeline"):
        logger = logging.getLogger(package)
        logger.addHandler(logging.StreamHandler())
        logger.setLevel(logging.INFO)
        logger.propagate = False
    try:
        app()
    except (No2fillError, ModelError, OSError) as error:
        if summary := getattr(error, "summary", ""):
            print(summary)
        sys.exit(f"no2fill: {error}")
