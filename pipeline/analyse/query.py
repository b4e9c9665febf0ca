"""Runs a query as the read-only role, and writes its result as CSV."""

import csv
from types import SimpleNamespace
from typing import Any, TextIO

from psycopg2 import extensions
from sqlalchemy import Engine

from pipeline.core.errors import No2fillError
from pipeline.home.folder import Home
from pipeline.stores.database import as_reader, explaining

_BOOLEAN = 16
# These types are integers, floats and numerics, whose leading minus is not escaped as a formula.
_NUMBERS = {20, 21, 23, 700, 701, 1700}
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def query_to_csv(owner: Engine, home: Home, query: str, output: TextIO) -> None:
    with as_reader(owner, home) as connection:
        _run(connection.connection.cursor(), query, output)


def _run(cursor: Any, query: str, output: TextIO) -> None:
    # Values stay as PostgreSQL prints them.
    as_text = extensions.new_type(tuple(extensions.string_types), "TEXT", lambda value, _: value)
    extensions.register_type(as_text, cursor)
    with explaining("the query failed"):
        cursor.execute("set transaction read only; set timezone = 'UTC'; set datestyle = 'ISO'")
        cursor.execute(query)
    if cursor.description is None:
        raise No2fillError("that statement gives no table")
    types = [column.type_code for column in cursor.description]
    # The writer quotes a carriage return only if its own lines end in one.
    writer = csv.writer(SimpleNamespace(write=lambda line: output.write(f"{line[:-2]}\n")))
    writer.writerow(_cell(column.name, None) for column in cursor.description)
    writer.writerows(map(_cell, row, types, strict=True) for row in cursor)


def _cell(value: str | None, type_code: int | None) -> str | None:
    if value is None or type_code in _NUMBERS:
        return value
    if type_code == _BOOLEAN:
        return "true" if value == "t" else "false"
    return f"'{value}" if value.startswith(_FORMULA_STARTS) else value
