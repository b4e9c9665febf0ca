"""Arguments that several commands share, and their checks."""

import math
import re
from annotationlib import Format
from collections.abc import Callable
from contextlib import suppress
from datetime import date
from functools import wraps
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from pipeline.core import days, units
from pipeline.core.errors import BadInputError
from pipeline.core.periods import Period

if TYPE_CHECKING:
    from pipeline.home.folder import Home
    from pipeline.read.instruments import Instrument

PUBLISHED_STAY = "Maps that are already published stay as they are; `no2fill refill` remakes them."
InputFile = Annotated[Path, typer.Argument(exists=True, dir_okay=False)]
PriorFile = Annotated[
    Path | None, typer.Option(exists=True, dir_okay=False, help="An RGB GeoTIFF of the ground.")
]
BoundsOption = Annotated[
    tuple[float, float, float, float] | None,
    typer.Option(metavar="W S E N", help="The edges of the grid, in degrees."),
]
StepOption = Annotated[
    float | None,
    typer.Option(metavar="DEGREES", help="A cell's size. By default 0.1, or 0.05 for TROPOMI."),
]


def open_home() -> Home:
    from pipeline.home.folder import Home, default_path

    return Home.open(default_path())


def existing_home() -> Home:
    from pipeline.home.folder import Home, default_path

    return Home.open(Home.existing(default_path()).path)


def parse_period(*texts: str) -> Period:
    """Takes a period, or the two ends of one."""
    if texts[2:]:
        raise typer.BadParameter("give one period, or a first and a last day")
    start, end = (_parse_part(text) for text in (texts[0], texts[-1]))
    check_order(start.first, end.last)
    return Period(start.first, end.last)


def _parse_part(text: str) -> Period:
    try:
        period = Period.parse(text)
    except ValueError:
        raise typer.BadParameter(
            f"{text!r} is not a period; write YYYY, YYYY-MM, YYYY-MM-DD or FIRST..LAST"
        ) from None
    check_order(period.first, period.last)
    for day in (period.first, period.last):
        if not days.ORIGIN <= day <= days.now().date() + 366 * days.ONE_DAY:
            raise typer.BadParameter(f"{day} is before {days.ORIGIN} or over a year ahead")
    return period


def parse_instrument(text: str) -> Instrument:
    from pipeline.read.instruments import INSTRUMENTS

    for instrument in INSTRUMENTS:
        if re.fullmatch(instrument.spelling, text.upper()):
            return instrument
    known = " or ".join(each.key for each in INSTRUMENTS)
    raise typer.BadParameter(f"{text!r} is not {known}", param_hint="--instrument")


def demo_homes(home: Path) -> dict[Instrument, Path]:
    from pipeline.read.instruments import INSTRUMENTS

    usual, *others = INSTRUMENTS
    return {usual: home / "demo"} | {each: home / f"demo-{each.key}" for each in others}


def parse_units(text: str) -> str:
    try:
        units.settle(stated=None, given=text)
    except BadInputError as error:
        raise typer.BadParameter(str(error)) from None
    return text


def parse_scale(text: str) -> float:
    with suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise typer.BadParameter(f"{text!r} is not a number above 0")


def parse_nodata(text: str) -> str:
    with suppress(ValueError):
        if text.lower() == "none" or math.isfinite(float(text)):
            return text.lower()
    raise typer.BadParameter(f"{text!r} is neither a number nor `none`; NaN is always a gap")


def parse_quantity(text: str) -> str:
    if text not in ("tropospheric", "total"):
        raise typer.BadParameter(f"{text!r} is neither `tropospheric` nor `total`")
    return text


def check_order(first: date, last: date) -> None:
    if first > last:
        raise typer.BadParameter(f"the first day, {first}, is after the last, {last}")


def check_output(path: Path, suffixes: tuple[str, ...], *inputs: Path) -> None:
    if path.suffix.lower() not in suffixes or path.is_dir():
        raise typer.BadParameter(f"{path} must be a file that ends in {' or '.join(suffixes)}")
    if path.exists() and any(path.samefile(each) for each in inputs):
        raise typer.BadParameter(f"{path} is also the input; write to another file")


_PERIODS = "UTC days, as 2019, 2019-10, 2019-10-05 or 2019-10-05..2019-11-20."
PeriodArgument = Annotated[
    Period, typer.Argument(parser=parse_period, metavar="PERIOD", help=_PERIODS)
]
PeriodOrEnds = Annotated[list[str], typer.Argument(metavar="PERIOD | FIRST LAST", help=_PERIODS)]
FirstDay = Annotated[
    date | None,
    typer.Option(
        parser=lambda x: parse_period(x).first, metavar="PERIOD", help="Start with its first day."
    ),
]
LastDay = Annotated[
    date | None,
    typer.Option(
        parser=lambda x: parse_period(x).last, metavar="PERIOD", help="End with its last day."
    ),
]


# What a user can say about a gridded file that the file does not.
_FILE_OPTIONS = {
    "units": typer.Option(
        parser=parse_units, metavar="UNIT", help=f"For files that state none: {units.ACCEPTED}."
    ),
    "scale": typer.Option(
        parser=parse_scale, metavar="X", help="The stored values times X are in the unit."
    ),
    "nodata": typer.Option(
        parser=parse_nodata,
        metavar="V",
        help="A stored value that marks gaps, or `none` if every 0 is a measurement.",
    ),
    "variable": typer.Option(help="The variable or band that holds NO2, where that is unclear."),
    "quantity": typer.Option(
        parser=parse_quantity,
        metavar="COLUMN",
        help="For files that do not say: tropospheric or total.",
    ),
    "instrument": typer.Option(help="For gridded files that name none, such as TROPOMI."),
}


def with_file_options(command: Callable[..., None]) -> Callable[..., None]:
    """Shows `--units` and its fellows in place of the command's parameter `options`."""

    @wraps(command)
    def with_options(**arguments: Any) -> None:
        from pipeline.home.inputs import Options

        given = {name: arguments.pop(name) for name in _FILE_OPTIONS}
        command(**arguments, options=Options(**given))

    # `Options` is imported late, so its annotation cannot be evaluated yet.
    own = signature(command, annotation_format=Format.FORWARDREF).parameters.values()
    shown = [each for each in own if each.name != "options"] + [
        Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[str | None, x])
        for name, x in _FILE_OPTIONS.items()
    ]
    with_options.__signature__ = Signature(shown)  # type: ignore[attr-defined]
    with_options.__annotations__ = {each.name: each.annotation for each in shown}
    return with_options
