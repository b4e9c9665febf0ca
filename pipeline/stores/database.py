"""Opens a home's database, as its owner or as the read-only role that analysts use."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import psycopg2
from psycopg2 import extensions, sql
from sqlalchemy import URL, Connection, Engine, create_engine, make_url, text
from sqlalchemy.exc import ArgumentError, DBAPIError

from pipeline.core.errors import HomeError, ServerError, SettingsError
from pipeline.home.folder import Home
from pipeline.stores import layers, postgres

MIGRATIONS = Path(__file__).with_name("migrations")
# This is stated here so that an up-to-date database is opened without importing Alembic.
LATEST_REVISION = "0007"

_CONNECT_SECONDS = 15
# Analysts share this many of the 100 connections that PostgreSQL allows by default.
_READER_CONNECTIONS = 20

_OWNERS_OPTIONS = ("user", "password", "passfile", "sslcert", "sslkey", "sslpassword", "dsn")


@contextmanager
def open_database(home: Home) -> Iterator[Engine]:
    engine = engine_for(_url(home))
    try:
        with explaining("cannot use the database"):
            # This lock is a file, since any role might hold one of the database's advisory locks.
            with engine.connect() as connection, home.lock("schema"), connection.begin():
                _prepare(connection, home)
            yield engine
    finally:
        engine.dispose()


@contextmanager
def snapshot(engine: Engine) -> Iterator[Connection]:
    """All reads see one moment, so that a publication meanwhile cannot mix old days with new."""
    with engine.connect().execution_options(isolation_level="REPEATABLE READ") as connection:
        # Compiling these queries would take longer than running them.
        connection.execute(text("set local jit = off"))
        yield connection


def engine_for(url: URL) -> Engine:
    return create_engine(
        url.set(drivername="postgresql+psycopg2"),
        connect_args={"connect_timeout": _CONNECT_SECONDS, "client_encoding": "utf8"},
        hide_parameters=True,
        use_native_hstore=False,
        pool_pre_ping=True,
    )


@contextmanager
def explaining(what: str) -> Iterator[None]:
    try:
        yield
    except (DBAPIError, psycopg2.Error) as error:
        cause = str(getattr(error, "orig", error)).split("\nCONTEXT:")[0].strip()
        raise ServerError(f"{what}: {cause}") from None


def _url(home: Home) -> URL:
    if home.settings.database_url is None:
        return postgres.start(home)
    try:
        url = make_url(home.settings.database_url.get_secret_value())
    except ArgumentError, ValueError:
        url = None
    # With an unescaped @ in the password, the rest of it would be shown as a host's name.
    if url is None or not url.drivername.startswith("postgres") or "@" in (url.host or ""):
        raise SettingsError(
            "database_url must look like postgresql://USER:PASSWORD@HOST:PORT/DATABASE, "
            "with special characters in the password percent-encoded"
        )
    return url


def _prepare(connection: Connection, home: Home) -> None:
    exists = connection.scalar(text("select to_regclass('no2.home') is not null"))
    owner = connection.scalar(text("select id from no2.home")) if exists else None
    if owner not in (None, home.id):
        raise HomeError("this database belongs to another home; give each home its own database")
    revision = connection.scalar(text("table no2.alembic_version")) if exists else None
    if revision is not None and revision > LATEST_REVISION:
        raise HomeError("this database was written by a newer no2fill; upgrade to open it")
    if revision != LATEST_REVISION:
        migrate(connection)
    if owner is None:
        connection.execute(
            text("""
                insert into no2.home (id, west, north, lon_step, lat_step, columns, rows)
                values (:id, :west, :north, :lon_step, :lat_step, :columns, :rows)
            """),
            {"id": home.id} | home.grid.model_dump(),
        )
    if owner is None or revision != LATEST_REVISION:
        layers.refresh(connection, home)


def migrate(connection: Connection) -> None:
    from alembic import command, config  # noqa: PLC0415

    settings = config.Config(attributes={"connection": connection})
    settings.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    command.upgrade(settings, "head")


@contextmanager
def as_reader(owner: Engine, home: Home) -> Iterator[Connection]:
    """Logs in as the read-only role, after setting it up if it is missing or out of date."""
    # The role has its own login, since a query could undo SET ROLE. Roles span a whole server.
    role, password = f"no2_reader_{home.id[:8]}", home.password("reader")
    # A login in the query string would override the reader's, and be shown with its URL.
    address = owner.url.difference_update_query(_OWNERS_OPTIONS)
    engine = engine_for(address.set(username=role, password=password))
    milliseconds = round(1000 * home.settings.sql_timeout_seconds)
    try:
        if _timeout_milliseconds(engine) != milliseconds:
            with home.lock("reader"):
                _create_role(owner, role, password, milliseconds)
            engine.dispose()
        with explaining(f"cannot log in as {role}"), engine.connect() as connection:
            yield connection
    finally:
        engine.dispose()


def reader_url(owner: Engine, home: Home) -> URL:
    with as_reader(owner, home) as connection:
        return connection.engine.url.set(drivername="postgresql")


def is_restricted(reader: Connection) -> bool:
    """Says whether the read-only role has lost the rights with which it could stop the service."""
    query = text("""
        select rolconnlimit > 0 and not has_function_privilege('lo_create(oid)', 'execute')
            and not has_function_privilege('pg_advisory_lock(bigint)', 'execute')
            and not has_database_privilege(current_database(), 'temporary')
        from pg_roles where rolname = current_user
    """)
    return bool(reader.scalar(query))


def _timeout_milliseconds(reader: Engine) -> int | None:
    """Gives None if the role cannot log in or read."""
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
        alter role {role} login password {hashed} connection limit {connections};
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
        if execute("select to_regrole(%s) is null", (role,)).scalar():
            execute(sql.SQL("create role {}").format(sql.Identifier(role)).as_string(driver))
        filled = script.format(
            role=sql.Identifier(role),
            database=sql.Identifier(driver.info.dbname),
            connections=sql.Literal(_READER_CONNECTIONS),
            milliseconds=sql.Literal(milliseconds),
            # The password is hashed here, so that no server log can show it.
            hashed=sql.Literal(
                extensions.encrypt_password(password, role, driver, "scram-sha-256")
            ),
        )
        execute(filled.as_string(driver), execution_options={"no_parameters": True})
        if execute("show is_superuser").scalar() == "on":
            restrictions = postgres.RESTRICTIONS.read_text("utf-8")
            execute(restrictions, execution_options={"no_parameters": True})
