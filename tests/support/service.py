"""Ways to drive the service, and to look at what it stored."""

import hashlib
import os
import subprocess
import sys
import time
from contextlib import closing, contextmanager, nullcontext, redirect_stderr, redirect_stdout
from functools import cache
from io import StringIO
from pathlib import Path
from unittest.mock import patch
from uuid import uuid4

import psycopg2
import pytest
from sqlalchemy import text

from flows.cli.main import run
from pipeline.core.workers import input_workers
from pipeline.home.folder import Home
from pipeline.publish.maps import read_day
from pipeline.stores import postgres
from pipeline.stores.database import engine_for, migrate, open_database

COMMAND = Path(sys.executable).with_name("no2fill")
TABLES = (
    "home",
    "granules",
    "granule_days",
    "downloads",
    "pending",
    "days",
    "best_blocks",
    "revisions",
    "blocks",
    "skill",
    "latest_map",
)


def command(home, *arguments, expect=0, **variables):
    """Runs a command in this process, which saves the seconds that its imports would take."""
    from prefect.settings import temporary_settings  # noqa: PLC0415

    of_prefect = {name: value for name, value in variables.items() if name.startswith("PREFECT_")}
    with (
        _own_workers() if "AWS_ACCESS_KEY_ID" in variables else nullcontext(),
        patch.dict(os.environ, {"NO2FILL_HOME": str(home)} | variables),
        temporary_settings(of_prefect),
        redirect_stdout(StringIO()) as stdout,
        redirect_stderr(StringIO()) as stderr,
        pytest.raises(SystemExit) as ending,
    ):
        run([*map(str, arguments)])
    is_message = isinstance(code := ending.value.code, str)
    said = stderr.getvalue() + (f"{code}\n" if is_message else "")
    assert (1 if is_message else code) == expect, said
    return subprocess.CompletedProcess(arguments, expect, stdout.getvalue(), said)


@contextmanager
def _own_workers():
    """Worker processes keep the environment that they started with."""
    for worker in input_workers():
        worker.end()
    yield
    for worker in input_workers():
        worker.end()


def program(home, *arguments, expect=0, **variables):
    """Runs the installed program, as a user does."""
    result = subprocess.run(
        [COMMAND, *map(str, arguments)],
        env=os.environ | {"NO2FILL_HOME": str(home)} | variables,
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
    )
    assert result.returncode == expect, result.stderr
    assert "Traceback" not in result.stderr, result.stderr
    return result


def database_on(host, is_empty=False):
    """Gives the URL of a new database on that home's embedded server."""
    return _copy_of(host, "no2fill" if is_empty else _migrated_template(host)).render_as_string(
        False
    )


@cache
def _migrated_template(host):
    engine = engine_for(url := _copy_of(host, "no2fill"))
    with engine.execution_options(isolation_level="AUTOCOMMIT").connect() as connection:
        # No test cuts the power, so the server need not wait for the disk.
        connection.execute(text("alter system set fsync = off"))
        connection.execute(text("alter system set full_page_writes = off"))
        connection.execute(text("alter system set autovacuum = off"))
        connection.execute(text("select pg_reload_conf()"))
    with engine.begin() as connection:
        migrate(connection)
    engine.dispose()
    return url.database


def _copy_of(host, template):
    url = postgres.start(host).set(
        username="postgres", password=host.password("postgres"), database="postgres"
    )
    database = f"test_{uuid4().hex}"
    with closing(psycopg2.connect(url.render_as_string(hide_password=False))) as connection:
        connection.autocommit = True
        connection.cursor().execute(
            f"create database {database} template {template} strategy file_copy"
        )
    return url.set(database=database)


def rows(home, query, **values):
    with open_database(Home.open(home.path)) as engine, engine.begin() as connection:
        result = connection.execute(text(query), values)
        return [tuple(row) for row in result] if result.returns_rows else []


def published(home, day):
    with open_database(Home.open(home.path)) as engine, engine.connect() as connection:
        return read_day(connection, home.grid, day).maps


def snapshot(home):
    """Every row with its version, and every stored file with its time."""
    tables = [
        rows(home, f"select xmin::text, md5(t::text) from no2.{name} t order by 2")
        for name in TABLES
    ]
    files = {
        path: (hashlib.md5(path.read_bytes()).hexdigest(), path.stat().st_mtime_ns)
        for path in home.path.rglob("*")
        if path.is_file() and path.relative_to(home.path).parts[0] not in ("servers", "locks")
    }
    return tables, files


def eventually(condition, seconds=120, pause=0.3):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(pause)
    return result
