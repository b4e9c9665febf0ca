"""Queries as the read-only role, answered in CSV."""

import csv
from types import SimpleNamespace
from typing import Any, TextIO

from psycopg2 import extensions, sql
from sqlalchemy import Engine

from pipeline.database.connection import engine_for, explaining
from pipeline.errors import No2fillError, ServerError
from pipeline.home import Home

_BOOLEAN = 16
# Integers, floats and numerics, whose minus sign a spreadsheet should take as one.
_NUMBERS = {20, 21, 23, 700, 701, 1700}
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def query_to_csv(owner: Engine, home: Home, query: str, output: TextIO) -> None:
    # A login of its own, since a query could undo a mere SET ROLE. Roles span a whole server.
    role, password = f"no2_reader_{home.id[:8]}", home.password("reader")
    engine = engine_for(owner.url.set(username=role, password=password))
    try:
        if not _can_read(engine):
            _create_role(owner, role, password)
        with explaining(f"cannot log in as {role}"), engine.connect() as connection:
            _run(connection.connection.cursor(), query, output)
    finally:
        engine.dispose()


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
    writer.writerows(map(_cell, row, types) for row in cursor)


def _cell(value: str | None, type_code: int | None) -> str | None:
    if value is None or type_code in _NUMBERS:
        return value
    if type_code == _BOOLEAN:
        return "true" if value == "t" else "false"
    return f"'{value}" if value.startswith(_FORMULA_STARTS) else value


def _can_read(reader: Engine) -> bool:
    try:
        with explaining(""), reader.connect() as connection:
            connection.exec_driver_sql("select from no2.home")
    except ServerError:
        return False
    return True


def _create_role(owner: Engine, role: str, password: str) -> None:
    script = sql.SQL("""
        alter role {role} login password {hashed};
        alter role {role} set default_transaction_read_only = on;
        grant connect on database {database} to {role};
        grant usage on schema no2 to {role};
        grant select on all tables in schema no2 to {role};
        alter default privileges in schema no2 grant select on tables to {role};
    """)
    with explaining(f"cannot set up the read-only role {role}"), owner.begin() as connection:
        driver: Any = connection.connection.dbapi_connection
        execute = connection.exec_driver_sql
        execute("select pg_advisory_xact_lock(hashtext('no2fill reader'))")
        if execute("select to_regrole(%s) is null", (role,)).scalar():
            execute(sql.SQL("create role {}").format(sql.Identifier(role)).as_string(driver))
        filled = script.format(
            role=sql.Identifier(role),
            database=sql.Identifier(driver.info.dbname),
            # Hashed here, so that no server log can show it.
            hashed=sql.Literal(
                extensions.encrypt_password(password, role, driver, "scram-sha-256")
            ),
        )
        execute(filled.as_string(driver), execution_options={"no_parameters": True})
