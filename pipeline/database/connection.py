"""Opens a home's database: embedded or external, migrated, and no other home's."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psycopg2
from sqlalchemy import URL, Connection, Engine, create_engine, make_url, text
from sqlalchemy.exc import ArgumentError, DBAPIError

from pipeline.database import layers
from pipeline.errors import HomeError, ServerError, SettingsError
from pipeline.home import Home
from pipeline.servers import postgres

MIGRATIONS = Path(__file__).with_name("migrations")
# Stated here so that an up-to-date database is opened without importing Alembic.
LATEST_REVISION = "0002"

_CONNECT_SECONDS = 15


@contextmanager
def open_database(home: Home) -> Iterator[Engine]:
    engine = engine_for(_url(home))
    try:
        with explaining("cannot use the database"):
            with engine.begin() as connection:
                _prepare(connection, home)
            yield engine
    finally:
        engine.dispose()


def engine_for(url: URL) -> Engine:
    return create_engine(
        url.set(drivername="postgresql+psycopg2"),
        connect_args={"connect_timeout": _CONNECT_SECONDS, "client_encoding": "utf8"},
        hide_parameters=True,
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
    connection.execute(text("select pg_advisory_xact_lock(hashtext('no2fill schema'))"))
    exists = connection.scalar(text("select to_regclass('no2.home') is not null"))
    if exists and connection.scalar(text("select id from no2.home")) != home.id:
        raise HomeError("this database belongs to another home; give each home its own database")
    revision = connection.scalar(text("table no2.alembic_version")) if exists else None
    if revision is not None and revision > LATEST_REVISION:
        raise HomeError("this database was written by a newer no2fill; upgrade to open it")
    if revision != LATEST_REVISION:
        _migrate(connection)
    if not exists:
        connection.execute(
            text("""
                insert into no2.home (id, west, north, lon_step, lat_step, columns, rows)
                values (:id, :west, :north, :lon_step, :lat_step, :columns, :rows)
            """),
            {"id": home.id} | home.grid.model_dump(),
        )
    if revision != LATEST_REVISION:
        layers.refresh(connection, home)


def _migrate(connection: Connection) -> None:
    from alembic import command, config  # noqa: PLC0415

    settings = config.Config(attributes={"connection": connection})
    settings.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    command.upgrade(settings, "head")
