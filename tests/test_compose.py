"""Runs the Compose stack's own commands and variables as separate processes."""

import os
import re
import secrets
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

import httpx
import pytest
import yaml

from pipeline.core import days
from pipeline.home.folder import Home
from pipeline.stores import binaries, postgres
from pipeline.stores.servers import Server
from tests.support.service import COMMAND, command, eventually

DEPLOY = Path(__file__).parents[1] / "deploy"
TEXT = (DEPLOY / "compose.yaml").read_text()


def test_nothing_is_published_beyond_loopback_or_without_a_health_check():
    for name, service in yaml.safe_load(TEXT)["services"].items():
        assert all(port.startswith("127.0.0.1:") for port in service.get("ports", [])), name
        assert service["healthcheck"]["test"], name


@pytest.fixture
def services(tmp_path, stand_in):
    """With the database server up and set up, and loopback in the place of each host."""
    host = Home.open(tmp_path / "host")
    url, port = postgres.start(host, "unused"), Server(host, "ui").choose_port()
    text = re.sub(r"\$\{(\w+):-\}", lambda name: f'"{os.environ.get(name[1], "")}"', TEXT)
    for there, here in {
        "prefect:4200": "127.0.0.1:4200",
        "4200": str(port),
        "postgis:5432": f"127.0.0.1:{url.port}",
        "0.0.0.0": "127.0.0.1",
        "/home/no2fill": str(tmp_path),
    }.items():
        text = text.replace(there, here)
    for name in set(re.findall(r"\$\{(\w+):\?\}", text)):
        text = text.replace(f"${{{name}:?}}", os.environ.get(name) or f"x{secrets.token_hex(16)}")
    stack = yaml.safe_load(text)["services"]
    psql = [
        binaries.installed() / "bin/psql",
        "-h",
        url.host,
        "-p",
        str(url.port),
        "-U",
        "postgres",
    ]
    try:
        subprocess.run(
            [*psql, "-v", "ON_ERROR_STOP=1", "-f", DEPLOY / "databases.sql"],
            env=stack["postgis"]["environment"] | {"PGPASSWORD": host.password("postgres")},
            check=True,
        )
        yield stack
    finally:
        postgres.stop(host)


def test_the_stack_publishes_maps_through_its_work_pool(services, stand_in, tmp_path):
    stand_in.products.oldest = days.midnight(days.now().date() - days.ONE_DAY)
    stand_in.products.clock = days.now
    own = os.environ | {
        "PATH": f"{COMMAND.parent}:{os.environ['PATH']}",
        "PREFECT_HOME": str(tmp_path / "prefect"),
        "NO2FILL_HOME": str(tmp_path / "data"),
        "NO2FILL_PRIOR_MONTHLY": "false",
        "NO2FILL_LEARNING_WEEKLY": "false",
    }

    def is_healthy(name):
        check, variables = services[name]["healthcheck"]["test"][1:], services[name]["environment"]
        return not subprocess.run(
            check, env=own | variables, capture_output=True, check=False
        ).returncode

    with ExitStack() as cleanup:
        for name in ("prefect", "worker"):
            service = services[name]
            started = [*service.get("entrypoint", ["no2fill"]), *service["command"]]
            process = cleanup.enter_context(
                subprocess.Popen(started, env=own | service["environment"])
            )
            cleanup.callback(process.terminate)
            eventually(lambda name=name: is_healthy(name) or time.sleep(2), 240)
        variables = services["worker"]["environment"]
        query = "select length(st_astiff(no2.map(max(day)))) > 0 as whole from no2.days"
        assert command(tmp_path / "data", "sql", query, **variables).stdout == "whole\ntrue\n"
        runs = f"{variables['PREFECT_API_URL']}/flow_runs/filter"
        assert httpx.post(runs).status_code == 401
        login = tuple(variables["PREFECT_API_AUTH_STRING"].split(":"))
        assert {x["work_pool_name"] for x in httpx.post(runs, auth=login).json()} == {"no2fill"}
        assert command(tmp_path / "data", "stop").stdout == "Stopped the worker.\n"
        assert process.wait(60) == 0
