"""The embedded PostgreSQL: on loopback only, behind generated passwords."""

import logging
import os
import pwd
import shutil
import signal
import subprocess
from contextlib import closing
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

import psycopg2
from psycopg2 import extensions, sql
from sqlalchemy import URL

from pipeline.core.errors import ServerError
from pipeline.home.folder import Home
from pipeline.stores import binaries
from pipeline.stores.servers import LOOPBACK, Server

RESTRICTIONS = Path(__file__).with_name("restrict.sql")

_NAME = "postgres"
# A database with another comment is set up again.
_SET_UP = "Set up by no2fill, with restrictions"
_ADMINISTRATOR = "postgres"
# Under root the server runs as `nobody`, who may have no access to the path to the home. So it
# starts inside its data folder, and refers to that as its working directory.
_DATA_FOLDER = "/proc/self/cwd"

logger = logging.getLogger(__name__)


def start(home: Home, database: str = "no2fill") -> URL:
    """Start the server unless it runs, and return the URL of `database` for its owner."""
    server = Server(home, _NAME)
    with home.lock(_NAME):
        if not server.running:
            _spawn(server)
        administrator, url = _url(server, _ADMINISTRATOR), _url(server, database)
        server.wait_until(lambda: _has_database(administrator, url))
    return url


def is_running(home: Home) -> bool:
    return Server(home, _NAME).running


def stop(home: Home) -> bool:
    with home.lock(_NAME):
        # SIGTERM would wait for every client to leave.
        return Server(home, _NAME).stop(signal.SIGINT)


def _url(server: Server, name: str) -> URL:
    return URL.create("postgresql", name, server.home.password(name), LOOPBACK, server.port, name)


def _spawn(server: Server) -> None:
    prefix, data = binaries.installed(), server.home.servers / _NAME
    if not data.exists():
        _initialise(prefix, data, server.home.password(_ADMINISTRATOR))
    settings = {
        "listen_addresses": LOOPBACK,
        "port": server.choose_port(),
        "unix_socket_directories": "",
        "timezone": "UTC",
        "log_timezone": "UTC",
        "log_checkpoints": "off",
        "log_min_error_statement": "panic",
        "postgis.gdal_enabled_drivers": "GTiff PNG",
    }
    arguments = [f"--{name}={value}" for name, value in settings.items()]
    command = [str(prefix / "bin/postgres"), "-D", _DATA_FOLDER, *arguments]
    server.spawn(command, **_process_options(prefix, data))


def _initialise(prefix: Path, data: Path, password: str) -> None:
    logger.info("Creating the database in %s", data)
    partial = data.with_suffix(".partial")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir(0o700)
    with NamedTemporaryFile("w", dir=data.parent) as secret:
        print(password, file=secret, flush=True)
        _hand_over(Path(secret.name))
        result = subprocess.run(  # noqa: S603
            [
                *(prefix / "bin/initdb", "-D", _DATA_FOLDER, "-U", _ADMINISTRATOR),
                *("--auth=scram-sha-256", "--pwfile=/dev/stdin", "--encoding=UTF8"),
                *("--locale=C", "--locale-provider=builtin", "--builtin-locale=C.UTF-8"),
            ],
            stdin=secret,
            capture_output=True,
            text=True,
            check=False,
            **_process_options(prefix, partial),
        )
    if result.returncode:
        raise ServerError(f"cannot create the database in {data}: {result.stderr.strip()}")
    partial.rename(data)


def _process_options(prefix: Path, data: Path) -> dict[str, Any]:
    environment = {
        "PATH": f"{prefix / 'bin'}:{os.defpath}",
        "PROJ_DATA": str(prefix / "share/proj"),
        "GDAL_DATA": str(prefix / "share/gdal"),
    }
    return {"cwd": data, "env": environment} | _hand_over(data)


def _hand_over(path: Path) -> dict[str, Any]:
    """Under root, give `path` to the server's account and return how to run as that account."""
    if os.geteuid() != 0:
        return {}
    account = pwd.getpwnam("nobody")
    if path.stat().st_uid != account.pw_uid:
        for each in (*path.rglob("*"), path):
            os.lchown(each, account.pw_uid, account.pw_gid)
    return {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": []}


def _connect(url: URL) -> extensions.connection:
    connection = psycopg2.connect(url.render_as_string(hide_password=False), connect_timeout=5)
    connection.autocommit = True
    return connection


def _has_database(administrator: URL, url: URL) -> bool:
    """Gives False while the server takes no logins. After that, it makes a missing database."""
    try:
        connection = _connect(administrator)
    except psycopg2.OperationalError as error:
        if "password authentication failed" in str(error):
            raise ServerError(
                "the embedded database refuses the password in servers/postgres.password; "
                "restore that file from a backup"
            ) from None
        return False
    with closing(connection):
        _ensure_database(connection, administrator, url)
    return True


def _ensure_database(connection: extensions.connection, administrator: URL, url: URL) -> None:
    """Each database has an owner of the same name, who is no superuser and can use no other."""
    name = str(url.database)
    with connection.cursor() as cursor:
        # The comment is the last step, so a set-up that was cut short is finished next time.
        cursor.execute(
            "select shobj_description(oid, 'pg_database') from pg_database where datname = %s",
            [name],
        )
        found = cursor.fetchone()
        if found and found[0] == _SET_UP:
            return
        hashed = extensions.encrypt_password(str(url.password), name, connection)
        names = {"name": sql.Identifier(name), "hashed": sql.Literal(hashed)}
        if not found:
            for statement in (
                "drop role if exists {name}",
                "create role {name} login password {hashed}",
                "create database {name} owner {name}",
            ):
                cursor.execute(sql.SQL(statement).format(**names))
        revoke = "revoke connect on database {name}, postgres, template1 from public"
        cursor.execute(sql.SQL(revoke).format(**names))
        if name == "no2fill":
            with closing(_connect(administrator.set(database=name))) as inside:
                inside.cursor().execute("create extension if not exists postgis_raster cascade")
                inside.cursor().execute(RESTRICTIONS.read_text("utf-8"))
            cursor.execute("alter role no2fill createrole")
        cursor.execute(sql.SQL("comment on database {name} is %s").format(**names), [_SET_UP])
