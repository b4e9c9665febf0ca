"""The `no2fill` command."""

import logging
import os
import sys
from contextlib import redirect_stderr, redirect_stdout, suppress
from io import BufferedWriter, FileIO, TextIOWrapper

import typer

from flows import reuse_freed_memory
from flows.cli import learning, making, operating, reading, serving, zones
from pipeline.core.errors import MAKE_ROOM, NO_ROOM, No2fillError
from pipeline.core.text import EscapingStream, escape_controls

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
app.add_typer(making.inputs, name="inputs")
app.add_typer(making.prior, name="prior")
app.add_typer(zones.zones, name="zones")
app.add_typer(zones.layers, name="layers")


def main() -> None:
    reuse_freed_memory()
    for package in ("flows", "models", "pipeline"):
        logger = logging.getLogger(package)
        logger.addHandler(logging.StreamHandler(EscapingStream(sys.stderr)))
        logger.setLevel(logging.INFO)
        logger.propagate = False
    # Under PYTHONUNBUFFERED, Python would ignore a write that a full disk has cut short.
    if isinstance(unbuffered := sys.stdout, TextIOWrapper) and unbuffered.write_through:
        buffer = BufferedWriter(FileIO(unbuffered.fileno(), "w", closefd=False))
        sys.stdout = TextIOWrapper(
            buffer, unbuffered.encoding, unbuffered.errors, line_buffering=True
        )
    try:
        run(sys.argv[1:])
    finally:
        try:
            sys.stdout.flush()
        # As it exits, Python would try again to write what a full disk has refused.
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def run(arguments: list[str]) -> None:
    """Runs one command and exits. An expected failure is reported in a line, with status 1."""
    with redirect_stdout(EscapingStream(sys.stdout)), redirect_stderr(EscapingStream(sys.stderr)):
        try:
            try:
                app(arguments, prog_name="no2fill")
            finally:
                with suppress(BrokenPipeError):
                    sys.stdout.flush()
        except (No2fillError, OSError) as error:
            if summary := getattr(error, "summary", ""):
                print(summary)
            advice = f"; {MAKE_ROOM}" * (getattr(error, "errno", None) in NO_ROOM)
            sys.exit(escape_controls(f"no2fill: {error}{advice}"))
