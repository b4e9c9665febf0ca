"""The read-only role that analysts log in as."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from psycopg2 import extensions, sql
from sqlalchemy import URL, Connection, Engine, text

from pipeline.database.connection import engine_for, explaining
from pipeline.errors import ServerError
from pipeline.home import Home

_OWNERS_OPTIONS = ("user", "password", "passfile", "sslcert", "sslkey", "sslpassword", "dsn")


@contextmanager
def as_reader(owner: Engine, home: Home) -> Iterator[Connection]:
    """Sets the role up, unless it is already as the settings want it."""
    # A login of its own, since a query could undo a mere SET ROLE. Roles span a whole server.
    role, password = f"no2_reader_{home.id[:8]}", home.password("reader")
    # A login in the query string would override the reader's, and be shown with its URL.
    address = owner.url.difference_update_query(_OWNERS_OPTIONS)
    engine = engine_for(address.set(username=role, password=password))
    milliseconds = round(1000 * home.settings.sql_timeout_seconds)
    try:
        if _timeout_milliseconds(engine) != milliseconds:
            _create_role(owner, role, password, milliseconds)
            engine.dispose()
        with explaining(f"cannot log in as {role}"), engine.connect() as connection:
            yield connection
    finally:
        engine.dispose()


def reader_url(owner: Engine, home: Home) -> URL:
    with as_reader(owner, home) as connection:
        return connection.engine.url.set(drivername="postgresql")


def _timeout_milliseconds(reader: Engine) -> int | None:
    """None if the role cannot read."""
    query = text("""
        select extract(epoch from current_setting('statement_timeout')::interval) * 1000
        from no2.home
    """)
    try:
        with explaining(""), reader.connect() as connection:
            return int(connection.execute(query).scalar_one())
    except ServerError:
        return None


def _create_role(owner: Engine, role: str, password: str, milliseconds: int) -> None:
    # A transaction that is left open would keep replaced maps from being cleared away.
    script = sql.SQL("""
        alter role {role} login password {hashed};
        alter role {role} set default_transaction_read_only = on;
        alter role {role} set statement_timeout = {milliseconds};
        alter role {role} set idle_in_transaction_session_timeout = '1h';
        -- With the year first, 01/12/2026 is an error and not the 12th of January.
        alter role {role} set datestyle = 'ISO, YMD';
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
            milliseconds=sql.Literal(milliseconds),
            # Hashed here, so that no server log can show it.
            hashed=sql.Literal(
                extensions.encrypt_password(password, role, driver, "scram-sha-256")
            ),
        )
        execute(filled.as_string(driver), execution_options={"no_parameters": True})
