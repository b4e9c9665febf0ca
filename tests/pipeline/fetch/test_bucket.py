"""Polls and backfills of a TROPOMI home, against a real S3 server."""

import logging
import os
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import date, timedelta

import netCDF4
import numpy as np
import pytest

from flows.report import IncompleteError
from pipeline.core import days
from pipeline.core.errors import FetchError, SettingsError
from pipeline.core.grid import MOROCCO, Grid
from pipeline.core.settings import load_settings
from pipeline.fetch.bucket import Bucket
from pipeline.home.inputs import Options
from pipeline.operate import check
from pipeline.simulator.stand_in import Reply
from pipeline.simulator.tropomi import OrbitPart
from pipeline.stores import binaries
from tests.support.bucket import FaultyBucket, public_server
from tests.support.files import DAY, TOWN, day, level2, orbit_parts
from tests.support.jobs import backfill, ingest, measured, poll
from tests.support.service import published, rows

pytestmark = pytest.mark.usefixtures("lasting_workers")


@pytest.fixture(scope="module")
def server(server_home):
    with public_server(server_home) as client:
        yield client


@pytest.fixture
def bucket(server, tmp_path, monkeypatch):
    opened = FaultyBucket(server, tmp_path / "bucket")
    with opened.serving() as url:
        monkeypatch.setenv("NO2FILL_TROPOMI_URL", url)
        monkeypatch.setenv("NO2FILL_FETCH_ATTEMPTS", "1")
        yield opened


@pytest.fixture
def at(bucket, monkeypatch):
    def move(offset):
        monkeypatch.setattr(days, "now", lambda: days.midnight(day(offset)) + timedelta(hours=20))
        bucket.requests.clear()

    return move


@pytest.fixture
def tropomi_home(bucket, new_home):
    def create(grid=TOWN, settings="first_poll_days = 2"):
        home = new_home(grid, settings)
        home.choose_instrument("TROPOMI")
        return home

    return create


def offline(*offsets):
    return [part for offset in offsets for part in orbit_parts(day(offset))]


def near_real_time(*offsets):
    return [each for part in offline(*offsets) for each in part.in_near_real_time()]


def names(parts):
    return {each.name for each in parts}


def provisional(home):
    return [x for (x,) in rows(home, "select day from no2.days where provisional order by 1")]


def assert_maps_are_those_of(parts, home, new_home, folder):
    clean = new_home(TOWN)
    ingest(clean, *(level2(folder, each) for each in parts))
    query = "select day, processor_versions from no2.days order by day"
    assert rows(home, query) == rows(clean, query) != []
    for when, _ in rows(home, query):
        np.testing.assert_allclose(published(home, when).no2, published(clean, when).no2, atol=1e12)


def test_offline_granules_replace_near_real_time_ones_and_make_days_final(
    bucket, tropomi_home, at, new_home, tmp_path, caplog
):
    home, far = tropomi_home(), replace(offline(1)[0], orbit=offline(1)[0].orbit - 5)
    bucket.put(*offline(-1, 0), *near_real_time(0, 1, 2), far)
    at(2)
    with caplog.at_level(logging.INFO):
        poll(home)
    wanted = offline(0) + near_real_time(1, 2)
    assert (
        f"goes back 2 days (first_poll_days), to {DAY}. It will look at {len(wanted)} "
        in caplog.text
    )
    assert bucket.opened == names(wanted)
    assert provisional(home) == [DAY, day(1), day(2)]

    bucket.put(*offline(2))
    at(4)
    poll(home)
    assert bucket.opened == names(offline(2))
    assert provisional(home) == [day(1), day(2)]
    bucket.put(*offline(1))
    poll(home)
    assert provisional(home) == []
    assert rows(home, "table no2.revisions") == []
    assert_maps_are_those_of(offline(0, 1, 2), home, new_home, tmp_path)


def test_a_day_stops_waiting_for_its_offline_granule_after_the_stated_time(
    bucket, tropomi_home, at
):
    home = tropomi_home()
    bucket.put(*near_real_time(0))
    for offset, waiting in ((0, [DAY]), (10, [DAY]), (11, [])):
        at(offset)
        poll(home)
        assert provisional(home) == waiting
    bucket.put(*offline(0))
    assert "revised" in backfill(home, DAY, DAY)


def cut(request, forward):
    reply = forward(request)
    return Reply(reply.status, reply.body[:-9], reply.headers | {"Content-Length": len(reply.body)})


def corrupted(request, forward):
    reply = forward(request)
    return replace(reply, body=reply.body[:100] + reply.body[100:][::-1])


def stalled(request, forward):
    time.sleep(2)
    return forward(request)


@pytest.mark.parametrize(
    ("target", "fault", "cause"),
    [
        ("list", lambda *_: Reply(503, b""), "answered HTTP 503"),
        ("list", lambda *_: Reply(403, b""), "HTTP 403 to a listing; is tropomi_url a public"),
        ("list", cut, "connection to .* failed"),
        (".nc", lambda *_: Reply(500, b""), "answered HTTP 500"),
        (".nc", lambda *_: Reply(404, b""), "answered HTTP 404 for S5P_OFFL"),
        (".nc", lambda *_: Reply(412, b""), "was replaced while it was read"),
        (".nc", cut, "connection to .* failed"),
        (".nc", corrupted, "cannot be used: it is damaged"),
        (".nc", stalled, "connection to .* stalled"),
    ],
)
def test_each_fault_is_named_and_the_next_poll_ends_in_a_clean_runs_maps(
    bucket, tropomi_home, at, new_home, tmp_path, target, fault, cause
):
    home = tropomi_home(settings="first_poll_days = 1\nfetch_deadline_seconds = 1.5")
    bucket.put(*(parts := offline(0)[:1] + offline(1)[:1]))

    def is_hit(request):
        return "prefix" in request.query if target == "list" else parts[0].name in request.path

    bucket.fault = lambda x, forward: fault(x, forward) if is_hit(x) else forward(x)
    at(1)
    with pytest.raises((FetchError, IncompleteError), match=cause):
        poll(home)
    bucket.fault = None
    poll(home)
    assert_maps_are_those_of(parts, home, new_home, tmp_path)
    assert rows(home, "table no2.revisions") == []


def test_a_listing_that_is_only_a_login_page_loses_no_day(bucket, tropomi_home, at, caplog):
    home = tropomi_home(settings="first_poll_days = 12")
    bucket.put(*offline(0))
    bucket.fault = lambda *_: Reply(200, b"<html>Log in to the network</html>")
    at(12)
    with caplog.at_level(logging.INFO):
        poll(home)
    assert f"Nothing since {DAY} is listed" in caplog.text
    bucket.fault = None
    assert f"published: {DAY}" in poll(home)


@pytest.mark.parametrize("status", [200, 403, 416, 501])
def test_a_server_that_refuses_ranges_sends_whole_files(
    bucket, tropomi_home, at, new_home, tmp_path, status
):
    def refuse(request, forward):
        is_refused = "Range" in request.headers and status != 200
        return Reply(status, b"") if is_refused else forward(request, headers=())

    home, bucket.fault = tropomi_home(), refuse
    bucket.put(*offline(0))
    at(0)
    poll(home)
    assert_maps_are_those_of(offline(0), home, new_home, tmp_path)
    assert not any((home.path / "scratch").iterdir())


def test_near_real_time_granules_stand_in_for_a_damaged_orbit(
    bucket, tropomi_home, at, new_home, tmp_path
):
    home = tropomi_home()
    bucket.put(*near_real_time(0))
    for part in offline(0):
        bucket.put_bytes(part.key, b"not a granule")
    at(2)
    with pytest.raises(IncompleteError, match="cannot be used"):
        poll(home)
    assert_maps_are_those_of(near_real_time(0), home, new_home, tmp_path)
    assert provisional(home) == [DAY]


def test_a_vanished_granule_is_forgotten_and_a_late_one_is_taken(
    bucket, tropomi_home, at, new_home, tmp_path
):
    def vanish(request, forward):
        reply = forward(request)
        if near_real_time(0)[0].name in request.path:
            bucket.delete(*near_real_time(0))
            return forward(request)
        return reply

    home, bucket.fault = tropomi_home(), vanish
    bucket.put(*near_real_time(0), *offline(1))
    at(2)
    with pytest.raises(IncompleteError, match="HTTP 404"):
        poll(home)
    poll(home)
    bucket.put(*offline(0))
    at(6)
    poll(home)
    assert_maps_are_those_of(offline(0, 1), home, new_home, tmp_path)


def test_backfill_reaches_2018_through_a_listing_of_many_pages(bucket, tropomi_home):
    home, when = tropomi_home(), date(2018, 5, 2)
    parts = [replace(x, stream="RPRO", processor="020400") for x in orbit_parts(when)]
    bucket.put(*parts, *orbit_parts(when))
    folder = parts[0].key.rpartition("/")[0]
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda n: bucket.put_bytes(f"{folder}/A{n}.json", b""), range(1001)))
    with pytest.raises(IncompleteError, match="2018-04-29: .* has nothing before 2018-04-30"):
        backfill(home, date(2018, 4, 29), when)
    assert bucket.opened == names(parts)
    assert any("continuation-token" in each.query for each in bucket.requests)
    assert rows(home, "select day, processor_versions from no2.days") == [(when, ["2.4.0"])]


def test_backfill_names_a_day_whose_granules_all_miss_the_grid(bucket, tropomi_home):
    part = offline(0)[0]
    bucket.put(replace(part, scanlines=range(part.scanlines.stop + 100, part.scanlines.stop + 110)))
    with pytest.raises(IncompleteError, match=f"{DAY}: .* lists no granule over the grid"):
        backfill(tropomi_home(), DAY, DAY)
    assert len(bucket.opened) == 1


def test_a_users_own_aws_variables_do_not_redirect_the_search(bucket, tropomi_home, monkeypatch):
    bucket.put(*offline(0))
    source = Bucket.of(tropomi_home())
    for name in ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"):
        monkeypatch.setenv(name, "http://127.0.0.1:9")
    found = source.search(days.midnight(DAY), days.midnight(day(1)), None)
    assert {f"{each.id}.nc" for each in found} == names(offline(0))


@pytest.mark.parametrize("url", ["http://127.0.0.1:9/a ", "http://127.0.0.1:99999", "http://[/a"])
def test_a_mistyped_address_is_a_bad_setting(monkeypatch, url):
    monkeypatch.setenv("NO2FILL_TROPOMI_URL", url)
    with pytest.raises(SettingsError, match="tropomi_url"):
        load_settings(None)


def test_check_needs_no_account_and_passes_over_granules_that_miss_the_grid(
    bucket, tropomi_home, at
):
    (*_, part), home = offline(0), tropomi_home()
    beyond = range(part.scanlines.stop + 100, part.scanlines.stop + 110)
    bucket.put(part, replace(part, stream="NRTI", scanlines=beyond))
    at(0)
    found = [*map(str, check.findings(home, None, Options(), iter([])))]
    assert [x for x in found if x.startswith("FAIL")] == []
    assert any(f"downloaded {part.name[:-3]}" in x for x in found)
    assert any("there is no EUMETSAT login" in x for x in found)
    assert not any("Authorization" in each.headers for each in bucket.requests)


def test_little_of_a_full_size_orbit_is_read_or_kept_and_harp_agrees(
    bucket, tropomi_home, tmp_path
):
    grid = Grid.covering(MOROCCO.bounds, 0.1)
    home, orbit = tropomi_home(grid), OrbitPart(orbit_parts(DAY, grid)[1].orbit)
    bucket.put(orbit, is_full_size=True)
    backfill(home, DAY, DAY)
    whole, (kept,) = bucket.scratch / orbit.name, (home.path / "inputs").rglob("*.nc")
    assert whole.stat().st_size > 600e6
    assert bucket.sent_bytes < 20e6
    assert len(bucket.requests) < 60
    ((pixels,),) = rows(home, "select pixels from no2.granules")
    assert kept.stat().st_size < 17 * sum(pixels.values())

    harp, column = (
        binaries.from_conda_forge("harp", ["harp"]),
        "tropospheric_NO2_column_number_density",
    )
    steps = f"{column}_validity>75;keep(latitude_bounds,longitude_bounds,{column});"
    steps += f"derive({column} [molec/cm2]);bin_spatial(193,19.2,0.1,193,-18,0.1)"
    definitions = {"CODA_DEFINITION": str(harp / "share/coda/definitions")}
    binning = [harp / "bin/harpconvert", "-a", steps, whole, tmp_path / "harp.nc"]
    subprocess.run(binning, env=os.environ | definitions, check=True)
    whole.unlink()
    bucket.delete(orbit)
    with netCDF4.Dataset(tmp_path / "harp.nc") as file:
        no2, weight = (np.asarray(file[name][0, ::-1]) for name in (column, "weight"))
    assert (weight >= 0.5).mean() > 0.1
    np.testing.assert_allclose(measured(home), np.where(weight >= 0.5, no2, np.nan), atol=2e12)
