"""The installed command, as a user runs it."""

import csv
import json
import os
import resource
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import httpx
import matplotlib.image
import numpy as np
import pytest
import rasterio
import xarray as xr
from rio_cogeo import cog_validate

from pipeline.core import days
from pipeline.core.errors import MAKE_ROOM
from pipeline.core.grid import MOROCCO
from pipeline.home import priors
from pipeline.home.folder import Home
from pipeline.prior.picture import install_prior
from pipeline.stores.servers import Server
from tests.support.files import DAY, SMALL, day, geotiff, netcdf
from tests.support.jobs import ingest
from tests.support.service import COMMAND, command, eventually, program, rows, snapshot
from tests.support.simulated import field


@pytest.fixture
def embedded(tmp_path):
    yield tmp_path / "home"
    command(tmp_path / "home", "stop")


def table(result):
    return list(csv.DictReader(result.stdout.splitlines()))


def test_the_real_series_from_end_to_end(shared, external, new_database, tmp_path, monkeypatch):
    monkeypatch.setenv("NO2FILL_DATABASE_URL", new_database())
    home = tmp_path / "home"
    source, ground = (
        shared / "accuracy/north-morocco" / name for name in ("input.nc", "prior.tif")
    )
    command(home, "init", "--grid-like", source)
    command(home, "prior", "import", ground)
    assert "178 day(s) published" in command(home, "ingest", source, **external).stdout
    query = "select * from no2.at_point(-5.78, 35.77, '2019-03-01', '2019-03-31')"
    series = table(command(home, "sql", query))
    before = snapshot(Home.open(home))
    assert "No map changed" in command(home, "ingest", source, **external).stdout
    assert snapshot(Home.open(home)) == before

    command(home, "export", "2019-01-01", "2019-06-30", tmp_path / "export.nc")
    command(home, "fill", source, tmp_path / "fill.nc", "--prior", ground)
    given = xr.load_dataset(source).no2.astype("f4")
    exported, filled = (xr.load_dataset(tmp_path / name) for name in ("export.nc", "fill.nc"))
    np.testing.assert_array_equal(exported.no2.where(exported.observed), given)
    complete = exported.no2.notnull().all(["lat", "lon"])
    np.testing.assert_array_equal(complete, given.notnull().any(["lat", "lon"]))
    np.testing.assert_allclose(exported.no2, filled.no2, atol=1e12, rtol=0)
    tangier = exported.no2.sel(time="2019-03").sel(lon=-5.78, lat=35.77, method="nearest")
    np.testing.assert_array_equal([np.float32(row["no2"] or "nan") for row in series], tangier)


def test_exports_and_pictures(home, external, tmp_path):
    command(home.path, "ingest", netcdf(tmp_path / "a.nc", [field()]), **external)
    assert not (home.servers / "prefect.pid").exists()
    command(home.path, "export", DAY, tmp_path / "a.tif")
    with rasterio.open(tmp_path / "a.tif") as raster:
        assert raster.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG"
        assert raster.descriptions == ("no2", "sigma", "observed", "best", "best_sigma")
        assert raster.transform == SMALL.transform
        assert "not a surface concentration" in raster.tags()["comment"]
        no2, sigma, observed, *_ = raster.read()
    np.testing.assert_array_equal(np.where(observed, no2, np.nan), field())
    np.testing.assert_array_equal(np.isnan(sigma), observed)
    command(home.path, "plot", DAY, tmp_path / "a.png")
    assert cog_validate(tmp_path / "a.tif", strict=True) == (True, [], [])
    command(home.path, "export", DAY, day(1), tmp_path / "out.nc")
    checker = [COMMAND.with_name("compliance-checker"), "--test=cf:1.10", "--criteria=strict"]
    subprocess.run([*checker, tmp_path / "out.nc"], check=True)
    assert len(np.unique(matplotlib.image.imread(tmp_path / "a.png")[..., 0])) > 100
    missing = command(home.path, "export", day(1), tmp_path / "b.tif", expect=1)
    assert f"no map for {day(1)}; this home's maps run from {DAY}" in missing.stderr
    assert not (tmp_path / "b.tif").exists()


def test_a_refusal_exits_1_with_the_results_on_stdout(home, external, tmp_path):
    paths = [netcdf(tmp_path / "a.nc", [field()]), geotiff(tmp_path / "b.tif", field())]
    result = program(home.path, "ingest", *paths, expect=1, **external)
    assert "1 day(s) published" in result.stdout
    assert "refused b.tif" in result.stderr
    assert "Files" in result.stderr


@pytest.mark.parametrize(
    "arguments",
    [
        "backfill 2025-06-02 2025-06-01",
        "backfill 01/06/2025 02/06/2025",
        "ingest nowhere.nc",
        "ingest {0}/a.nc --units ppb",
        "ingest {0}/a.nc --scale 0",
        "check {0}/a.nc --nodata nan",
        "export 2025-06 out.nc --against 2024-06",
        "export 2025-06 out.tif --against 2025-06-01..2025-06-30",
        "export 2025-06-01 out.tif --observed-only",
        "export 2025-13 out.tif",
        "refill 2025-07..2025-06",
        "layers add 1980",
        "plot 2025-06 out.gif --against 2025-05",
        "plot 2025-06 out.png --scale 0 5e15",
        "plot 2025-06 out.png --scale 4 1",
        "plot 2025-06 out.png --series --outlines",
        "compare 2025-06",
        "compare 2025-06 2025-05 --weekends",
        "compare 2025 --weekend-days s",
        "report 2025-06 out.pdf",
        "zones load {0}/a.nc --radius-km nan",
        "export 2025-06-01 2025-06-02 2025-06-03 out.nc",
        "plot 2025-06-01 out.txt",
        "fill {0}/a.nc {0}/a.nc",
        "train {0}/a.nc --masks drawn",
        "evaluate {0}/a.nc --first 2025-06-02 --last 2025-06-01",
        "prior build --scenes 0",
    ],
)
def test_wrong_usage_exits_2(tmp_path, arguments):
    (tmp_path / "a.nc").touch()
    assert (
        "Error" in command(tmp_path / "home", *arguments.format(tmp_path).split(), expect=2).stderr
    )
    assert not (tmp_path / "home").exists()


@pytest.mark.parametrize("arguments", ["serve", "backfill 2025-06-01 2025-06-02", "prior build"])
def test_a_missing_key_is_reported_before_any_server_starts(tmp_path, arguments):
    assert "NO2FILL_EUMETSAT_USER" in command(tmp_path, *arguments.split(), expect=1).stderr
    assert not list(tmp_path.glob("servers/*.pid"))


def test_an_external_prefect_that_refuses_is_explained(home, external, tmp_path):
    wrong = external | {"PREFECT_API_AUTH_STRING": "admin:guess"}
    result = program(home.path, "ingest", netcdf(tmp_path / "a.nc", [field()]), expect=1, **wrong)
    assert "HTTP 401" in result.stderr


def test_a_killed_build_leaves_no_process_and_the_next_resumes(home, stand_in, external):
    build = ("prior", "build", "--last", str(day(2)), "--scenes", "2")
    variables = os.environ | external | {"NO2FILL_HOME": str(home.path)}
    stand_in.products.clock = lambda: days.midnight(day(4))

    def kill_at_the_second_scene(reply):
        if len(stand_in.downloads) == 4:
            killed.kill()
        return reply

    stand_in.fail("MSG15", kill_at_the_second_scene)
    killed = subprocess.Popen([COMMAND, *build], env=variables, stdout=subprocess.PIPE)
    # The pipe ends only when the worker processes, which inherit it, have ended too.
    killed.communicate(timeout=120)
    assert (killed.returncode, home.record.prior) == (-signal.SIGKILL, None)
    assert "were never clear" in command(home.path, *build, **external).stdout
    assert len(stand_in.downloads) == 6


def test_serve_polls_at_once_and_again_after_a_restart(
    new_home, stand_in, external, prefect_access, tmp_path
):
    # The days follow the calendar, and on some of them a small grid is all cloud.
    home, today = new_home(MOROCCO), days.now().date()
    stand_in.products.oldest = days.midnight(today - 3 * days.ONE_DAY)
    login = tuple(prefect_access.login.split(":"))

    def api(path, **body):
        return httpx.post(
            f"{external['PREFECT_API_URL']}/{path}/filter", json=body, auth=login
        ).json()

    # As unusable as one that another user's Prefect has left in /tmp.
    (tmp_path / "runner_storage").touch()
    own = {"deployments": {"tags": {"all_": [f"no2fill-{home.id[:8]}"]}}}
    done = own | {"flow_runs": {"state": {"type": {"any_": ["COMPLETED"]}}}}
    install_prior(home, np.full((4, 768, 768), 99, np.uint8), priors.Origin(source="imported"))
    for polls, held_until in ((1, today - 2 * days.ONE_DAY), (2, today - days.ONE_DAY)):
        stand_in.products.clock = lambda until=held_until: days.midnight(until)
        with (tmp_path / "log").open("a") as log:
            variables = os.environ | external | {"PREFECT_RUNNER_POLL_FREQUENCY": "1"}
            variables |= {"NO2FILL_HOME": str(home.path), "TMPDIR": str(tmp_path)}
            worker = subprocess.Popen([COMMAND, "serve"], env=variables, stderr=log)
        try:
            eventually(lambda polls=polls: len(api("flow_runs", **done)) >= 3 * polls)
            assert "already running" in command(home.path, "serve", expect=1, **external).stderr
            assert {
                (x["schedule"].get("interval") or x["schedule"]["cron"], x["active"])
                for each in api("deployments", **own)
                for x in each["schedules"]
            } == {(900, True), ("0 3 1-5 * *", True), ("0 1 * * 0", True)}
            assert sum(len(each["schedules"]) for each in api("deployments", **own)) == 4
            assert not any(each["paused"] for each in api("deployments", **own))
        finally:
            assert command(home.path, "stop").stdout == "Stopped the worker.\n"
        assert worker.wait(60) == 0
        assert rows(home, "select count(*) from no2.days where provisional") == [(polls,)]
    shown = (tmp_path / "log").read_text() + json.dumps([api("flow_runs"), api("logs")])
    database = home.settings.database_url.get_secret_value().split(":")[2].split("@")[0]
    assert "day(s) published" in shown
    assert "The prior stays: imported" in shown
    assert "The model stays: learning needs 42 measured days" in shown
    assert not any(
        secret in shown
        for secret in (stand_in.portal.password, database, *stand_in.portal.token_expiry)
    )


def test_the_demo_ignores_what_it_inherits_and_serves_until_interrupted_or_exits(embedded):
    inherited = {
        "NO2FILL_HOME": str(embedded),
        "NO2FILL_DATABASE_URL": "postgresql://real@127.0.0.1:9/real",
        "PREFECT_API_URL": "http://127.0.0.1:9/api",
        "NO2FILL_EUMETSAT_USER": "real",
    }
    with subprocess.Popen(
        [COMMAND, "demo"], env=os.environ | inherited, stdout=subprocess.PIPE, text=True
    ) as demo:
        try:
            lines = []
            for line in demo.stdout:
                lines.append(line.strip())
                if "Ctrl-C" in line:
                    break
            said = {key: rest.strip() for key, _, rest in (x.partition(": ") for x in lines)}
            assert any("30 day(s) published" in line for line in lines)
            assert "day,no2,sigma,observed,provisional,best,best_sigma" in lines
            assert matplotlib.image.imread(said["Before and after"]).ndim == 3
            bulletin = Path(said["Bulletin"]).read_text()
            assert "These data are simulated" in bulletin
            assert "Fès فاس" in bulletin
            login, url = (
                tuple(said["Login"].split(":")),
                f"{said['Prefect UI']}/api/flow_runs/count",
            )
            done = {"flow_runs": {"state": {"type": {"any_": ["COMPLETED"]}}}}
            eventually(lambda: httpx.post(url, json=done, auth=login).json() >= 5)
            query = "select count(*) from no2.days where simulated and prior > ''"
            query += " and day < current_date"
            assert rows(Home.open(embedded / "demo"), query) == [(30,)]
        finally:
            demo.send_signal(signal.SIGINT)
            with suppress(subprocess.TimeoutExpired):
                demo.wait(60)
            demo.kill()
    assert demo.returncode == 0
    assert not Server(Home.open(embedded / "demo"), "postgres").running
    assert [path.name for path in embedded.iterdir()] == ["demo"]

    again = program(embedded, "demo", "--exit")
    assert "mean of 8 simulated scene(s)" in again.stdout
    assert "error" not in again.stderr.lower()
    assert command(embedded, "stop").stdout == "Nothing was running.\n"


def test_the_options_of_a_gridded_file_reach_its_reader(tmp_path):
    stored = np.nan_to_num(field() / 2e15, nan=-7)
    path, out = geotiff(tmp_path / f"{DAY}.tif", stored), tmp_path / "out.nc"
    options = "--units", "Pmolec/cm2", "--scale", 2, "--nodata", -7, "--instrument", "omi"
    command(tmp_path, "fill", path, out, *options)
    filled = xr.load_dataset(out)
    np.testing.assert_allclose(filled.no2.where(filled.observed)[0], field(), rtol=1e-6)
    assert filled.attrs["instrument"] == "OMI"


def test_a_full_disk_under_an_output_gives_one_line(home, tmp_path):
    ingest(home, netcdf(tmp_path / "a.nc", [field()]))
    (folder := tmp_path / "out").mkdir()
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    for *arguments, name in (
        ("export", DAY, "a.tif"),
        ("export", DAY, "a.nc"),
        ("plot", DAY, "a.png"),
    ):
        # This limit fails a write as a full disk does, and needs no right to mount one.
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))
        try:
            said = command(home.path, *arguments, folder / name, expect=1).stderr
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert said == f"no2fill: cannot write {folder / name}: File too large; {MAKE_ROOM}\n"
    assert not list(folder.iterdir())
    with (tmp_path / "rows.csv").open("w") as full:
        variables = os.environ | {"NO2FILL_HOME": str(home.path), "PYTHONUNBUFFERED": "1"}
        result = subprocess.run(
            [COMMAND, "sql", "select generate_series(1, 100000)"],
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (400_000, limits[1])),
            env=variables,
            stdout=full,
            stderr=subprocess.PIPE,
            check=False,
        )
    assert (result.returncode, result.stderr.count(b"\n")) == (1, 1)
    assert MAKE_ROOM.encode() in result.stderr


def test_stop_ends_an_ingest_with_one_line(home, external, tmp_path):
    path = netcdf(tmp_path / "a.nc", [field(seed) for seed in range(40)])
    variables = os.environ | external | {"NO2FILL_HOME": str(home.path)}
    with home.writer_lock():
        running = subprocess.Popen(
            [COMMAND, "ingest", path], env=variables, stderr=subprocess.PIPE, text=True
        )
        eventually(lambda: list(home.servers.glob("runs/*-????????????")))
        assert command(home.path, "stop").stdout == "Stopped a running command.\n"
        said = running.communicate(timeout=10)[1]
    assert (running.returncode, said.strip().count("\n")) == (1, 0)
    assert "ended by `no2fill stop`" in said
    assert command(home.path, "stop").stdout == "Nothing was running.\n"
    assert "40 day(s) published" in ingest(home, path)
