"""The `no2fill` command."""

import logging
import sys

import typer

from flows import reuse_freed_memory
from flows.cli import learning, making, operating, reading, serving
from pipeline.core.errors import No2fillError

# Typer's own tracebacks can print local variables, and with them passwords.
app = typer.Typer(
    help="Complete daily NO2 maps from cloud-holed satellite data.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for commands in (serving, making, reading, learning, operating):
    app.add_typer(commands.app)
app.add_typer(learning.models, name="models")
app.add_typer(making.prior, name="prior")
app.add_typer(reading.zones, name="zones")
app.add_typer(reading.layers, name="layers")


def main() -> None:
    reuse_freed_memory()
    for package in ("flows", "models", "pipeline"):
        logger = logging.getLogger(package)
        logger.addHandler(logging.StreamHandler())
        logger.setLevel(logging.INFO)
        logger.propagate = False
    run(sys.argv[1:])


def run(arguments: list[str]) -> None:
    """Runs one command and exits. An expected failure is reported in a line, with status 1."""
    try:
        app(arguments, prog_name="no2fill")
    except (No2fillError, OSError) as error:
        if summary := getattr(error, "summary", ""):
            print(summary)
        sys.exit(f"no2fill: {error}")
