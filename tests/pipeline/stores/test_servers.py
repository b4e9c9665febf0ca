import os
import signal
import socket
import stat
from pathlib import Path

import httpx
import psycopg2
import pytest

from pipeline.home.folder import Home
from pipeline.stores import postgres, prefect_server
from pipeline.stores.prefect_server import stop_all
from pipeline.stores.servers import Server
from tests.support.service import command, eventually, rows


@pytest.fixture
def embedded(tmp_path):
    home = Home.open(tmp_path / "a home's 100% odd path")
    yield home
    stop_all(home)


def listening_addresses(port):
    tables = [path for name in ("tcp", "tcp6") if (path := Path("/proc/net", name)).exists()]
    sockets = [line.split() for table in tables for line in table.read_text().splitlines()[1:]]
    return {x[1].split(":")[0] for x in sockets if x[3] == "0A" and x[1].endswith(f":{port:04X}")}


def test_both_servers_listen_on_loopback_only(server_home, prefect_access):
    for name in ("postgres", "prefect"):
        assert listening_addresses(Server(server_home, name).port) == {"0100007F"}


def test_passwords_are_private_and_in_no_log(server_home, prefect_access):
    files = list(server_home.servers.glob("*.password"))
    logs = "".join(path.read_text() for path in server_home.servers.glob("*.log"))
    assert len({path.read_text() for path in files}) == 4
    for path in files:
        assert stat.S_IMODE(path.stat().st_mode) == 0o600
        assert path.read_text() not in logs


def test_postgres_wants_the_right_password_for_the_right_database(server_home, prefect_access):
    url = postgres.start(server_home)
    for wrong, message in (
        (url.set(password="guess"), "password authentication failed"),
        (url.set(username="postgres"), "password authentication failed"),
        (url.set(database="prefect"), "permission denied"),
    ):
        with pytest.raises(psycopg2.OperationalError, match=message):
            psycopg2.connect(wrong.render_as_string(hide_password=False))


def test_prefect_wants_its_login_and_its_own_origin(prefect_access):
    api = f"{prefect_access.ui_url}/api"
    assert httpx.post(f"{api}/flows/filter").status_code == 401
    login = tuple(prefect_access.login.split(":"))
    foreign = httpx.get(
        f"{api}/admin/settings", auth=login, headers={"Origin": "http://example.org"}
    )
    assert "access-control-allow-origin" not in foreign.headers
    assert foreign.json()["server"]["analytics_enabled"] is False
    assert httpx.get(f"{api}/admin/version", auth=login).status_code == 200
    assert "<html" in httpx.get(prefect_access.ui_url, follow_redirects=True).text


def test_prefect_keeps_its_tables_in_postgres(server_home, prefect_access):
    url = postgres.start(server_home, "prefect").render_as_string(hide_password=False)
    with psycopg2.connect(url) as connection, connection.cursor() as cursor:
        cursor.execute("select to_regclass('flow_run')::text")
        assert cursor.fetchone() == ("flow_run",)
    connection.close()


def test_data_and_port_outlast_a_stop_and_a_kill(embedded):
    server = Server(embedded, "postgres")
    rows(embedded, "insert into no2.downloads values ('kept', '1')")
    port = server.port
    assert stop_all(embedded) == ["PostgreSQL"]
    assert (stop_all(embedded), listening_addresses(port)) == ([], set())
    assert rows(embedded, "select product, version from no2.downloads") == [("kept", "1")]
    os.kill(int((embedded.servers / "postgres.pid").read_text()), signal.SIGKILL)
    eventually(lambda: not server.running)
    assert rows(embedded, "select product, version from no2.downloads") == [("kept", "1")]
    assert server.port == port


def test_a_port_that_was_taken_is_given_up(embedded):
    port = postgres.start(embedded).port
    postgres.stop(embedded)
    with socket.create_server(("127.0.0.1", port)):
        assert postgres.start(embedded).port != port


def test_stop_ends_both_servers_and_says_so(embedded):
    prefect_server.start(embedded)
    assert command(embedded.path, "stop").stdout == "Stopped Prefect, PostgreSQL.\n"
    assert command(embedded.path, "stop").stdout == "Nothing was running.\n"
