"""Keeps a bulletin in the home for each month whose days are final."""

import re
import shutil
from pathlib import Path

from sqlalchemy import Connection, text

from pipeline.core.files import checksum, move, replacing
from pipeline.core.periods import Period
from pipeline.home.folder import Home
from pipeline.publish.maps import awaited

FOLDER = "bulletins"

_HEAD_BYTES = 1024
_FINGERPRINT = re.compile(rb'<meta name="fingerprint" content="(\w+)">')


def due_months(connection: Connection, home: Home) -> list[Period]:
    """Lists the final months whose bulletin is missing or out of date, newest first."""
    query = text("""
        select min(day) from no2.days group by date_trunc('month', day)
        having not bool_or(provisional) order by 1 desc
    """)
    months = [Period.month_of(day) for day in connection.scalars(query)]
    unsettled = awaited(connection, home, {day for month in months for day in month.days})
    unsettled.update(connection.scalars(text("select day from no2.pending")))
    return [
        month
        for month in months
        if unsettled.isdisjoint(month.days)
        and _stated_fingerprint(path_of(home, month)) != fingerprint(connection, month)
    ]


def write_month(connection: Connection, home: Home, month: Period) -> Path:
    """An earlier bulletin is kept, since it may have been sent and cannot be made again."""
    # An idle poll should not pay for importing matplotlib.
    from pipeline.analyse.bulletin.page import write_bulletin  # noqa: PLC0415

    if (path := path_of(home, month)).exists():
        with replacing(_superseded(path)) as partial:
            shutil.copy2(path, partial)
    write_bulletin(connection, home, month, path)
    return path


def set_aside_withdrawn(connection: Connection, home: Home) -> None:
    """Sets aside the bulletins of months that no longer have any map."""
    mapped = set(connection.scalars(text("select distinct to_char(day, 'YYYY-MM') from no2.days")))
    for path in (home.path / FOLDER).glob("????-??.html"):
        if path.stem not in mapped:
            move(path, _superseded(path))


def path_of(home: Home, month: Period) -> Path:
    return home.path / FOLDER / f"{month}.html"


def fingerprint(connection: Connection, period: Period) -> str:
    """This changes whenever the period's maps or the zones do."""
    query = text("""
        select left(md5(concat(
            (select string_agg(concat(day - :first, basis, model, prior, provisional), ''
                order by day) from no2.days where day between :first and :last),
            (select string_agg(name || source, '' order by name) from no2.zones))), 12)
    """)
    return str(connection.scalar(query, vars(period)))


def _stated_fingerprint(path: Path) -> str | None:
    if not path.exists():
        return None
    with path.open("rb") as file:
        found = _FINGERPRINT.search(file.read(_HEAD_BYTES))
    return found[1].decode() if found else None


def _superseded(path: Path) -> Path:
    return path.parent / "superseded" / f"{path.stem}.{checksum(path)[:8]}.html"
