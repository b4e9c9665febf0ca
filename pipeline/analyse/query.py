"""Runs a query as the read-only role, and writes its result as CSV."""

import csv
from io import StringIO
from typing import Any, TextIO

import psycopg2
from psycopg2 import extensions
from sqlalchemy import Engine
from sqlparse.engine import FilterStack

from pipeline.core.errors import No2fillError
from pipeline.core.text import as_spreadsheet_text
from pipeline.home.folder import Home
from pipeline.stores.database import as_reader, explaining

_BOOLEAN = 16
# These types are integers, floats and numerics, whose leading minus is not escaped as a formula.
_NUMBERS = {20, 21, 23, 700, 701, 1700}
# Values of these types are short. The last three are dates and timestamps.
_SHORT = {*_NUMBERS, _BOOLEAN, 1082, 1114, 1184}

_SET_UP = """
    set transaction read only; set timezone = 'UTC'; set datestyle = 'ISO';
    set cursor_tuple_fraction = 1
"""
_CURSOR = "no2fill_rows"
# A row can be a number or a whole map, so the size of a batch follows from the rows so far.
_FIRST_ROWS, _BATCH_CHARACTERS = 16, 2**20
# With other types, long rows may follow short ones.
_MOST_SHORT_ROWS, _MOST_ROWS = 50_000, 200


def query_to_csv(owner: Engine, home: Home, query: str, output: TextIO) -> None:
    """Rows are written as they arrive. A small result is written whole or not at all."""
    with as_reader(owner, home) as connection, explaining("the query failed"):
        cursor: Any = connection.connection.cursor()
        # Values stay as PostgreSQL prints them.
        as_text = extensions.new_type(tuple(extensions.string_types), "TEXT", psycopg2.STRING)
        extensions.register_type(as_text, cursor)
        cursor.execute(_SET_UP)
        has_more, count = _start(cursor, query), _FIRST_ROWS
        if cursor.description is None:
            raise No2fillError("that statement gives no table")
        types = [column.type_code for column in cursor.description]
        is_numbers = _NUMBERS.issuperset(types)
        most = _MOST_SHORT_ROWS if _SHORT.issuperset(types) else _MOST_ROWS
        writer = csv.writer(lines := StringIO(newline=""), lineterminator="\n")
        writer.writerow(_cell(column.name, None) for column in cursor.description)
        while True:
            rows, start = cursor.fetchall(), lines.tell()
            writer.writerows(
                rows if is_numbers else (map(_cell, row, types, strict=True) for row in rows)
            )
            if not has_more or len(rows) < count:
                break
            count = min(count * _BATCH_CHARACTERS // (lines.tell() - start) + 1, 8 * count, most)
            if lines.tell() > _BATCH_CHARACTERS:
                output.write(lines.getvalue())
                lines.truncate(lines.seek(0))
            cursor.execute(f"fetch {count} from {_CURSOR}")
        output.write(lines.getvalue())


def _start(cursor: Any, query: str) -> bool:
    """Fetches the first rows of the last statement, and returns False if it had to fetch all."""
    statements = [each for each in FilterStack().run(query) if each.token_first(skip_cm=True)]
    earlier, last = "".join(map(str, statements[:-1])), "".join(map(str, statements[-1:]))
    try:
        # Run alone, these fail if the split fell inside a string.
        if earlier:
            cursor.execute(earlier)
        cursor.execute(f"declare {_CURSOR} no scroll cursor for {last}")
    # SHOW and EXPLAIN can have no cursor. A mistake fails again, and quotes only the user's text.
    except psycopg2.ProgrammingError, psycopg2.NotSupportedError, psycopg2.DataError:
        cursor.connection.rollback()
        cursor.execute(_SET_UP)
        cursor.execute(query)
        return False
    cursor.execute(f"fetch {_FIRST_ROWS} from {_CURSOR}")
    return True


def _cell(value: str | None, type_code: int | None) -> str | None:
    if value is None or type_code in _NUMBERS:
        return value
    if type_code == _BOOLEAN:
        return "true" if value == "t" else "false"
    return as_spreadsheet_text(value)
