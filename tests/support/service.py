"""Ways to drive the service, and to look at what it stored."""

import hashlib
import os
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path
from uuid import uuid4

import psycopg2
from sqlalchemy import text

from pipeline.home.folder import Home
from pipeline.publish.maps import read_day
from pipeline.stores import postgres
from pipeline.stores.database import open_database

COMMAND = Path(sys.executable).with_name("no2fill")
TABLES = (
    "home",
    "granules",
    "granule_days",
    "downloads",
    "pending",
    "days",
    "maps",
    "revisions",
    "blocks",
    "skill",
    "latest_map",
)


def command(home, *arguments, expect=0, **variables):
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


def database_on(host):
    """The URL of a new database on that home's embedded server."""
    url = postgres.start(host).set(
        username="postgres", password=host.password("postgres"), database="postgres"
    )
    database = f"test_{uuid4().hex}"
    with closing(psycopg2.connect(url.render_as_string(hide_password=False))) as connection:
        connection.autocommit = True
        connection.cursor().execute(f"create database {database} template no2fill")
    return url.set(database=database).render_as_string(hide_password=False)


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
