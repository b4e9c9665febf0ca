"""What operators see in Prefect."""

import shutil
from datetime import timedelta
from uuid import uuid4

import pytest
from filelock import FileLock
from playwright.sync_api import expect, sync_playwright
from prefect import get_client, tags
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import FlowRunFilter, LogFilter
from prefect.states import Pending, Running

from flows import maps
from flows.connect import Many
from flows.maps import poll
from flows.report import IncompleteError
from flows.run import IDLE_TAG, home_tag, prune_runs, run_flow
from pipeline.core import days
from pipeline.core.errors import HomeError, No2fillError, SkippedError
from pipeline.home.inputs import Options
from tests.support.files import DAY, day, granules, netcdf, passes
from tests.support.runs import own_runs
from tests.support.service import eventually, rows
from tests.support.simulated import field

pytestmark = [pytest.mark.usefixtures("prefect"), pytest.mark.draws]


def ingest(home, *paths):
    return run_flow(maps.ingest, home, Many.of(list(paths)), Options())


def artifacts(run):
    with get_client(sync_client=True) as client:
        found = client.request(
            "POST",
            "/artifacts/filter",
            json={"artifacts": {"flow_run_id": {"any_": [str(run.id)]}}},
        )
    return {each["key"]: each for each in found.json()}


def test_polls_are_named_and_reported_and_an_idle_one_is_quiet(home, stand_in, set_day, capsys):
    set_day(1)
    run_flow(poll, home)
    set_day(2)
    stand_in.products.replaced[passes(day(2), home.grid)[0]] = b"BUFR and so on"
    with pytest.raises(IncompleteError):
        run_flow(poll, home)
    assert "published: 2025-06-03" in capsys.readouterr().out
    run_flow(poll, home)
    assert capsys.readouterr().out == ""
    first, second, idle = own_runs(home)
    assert [x.name for x in (first, second, idle)] == [
        f"{DAY} to {day(1)}",
        str(day(2)),
        f"poll: nothing new; newest map {day(2)}",
    ]
    assert artifacts(idle) == {}
    report = artifacts(second)["report"]["data"]
    ((share,),) = rows(home, "select observed_share from no2.days where day = :day", day=day(2))
    assert report.startswith(f"**{day(2)}: 1 map(s), {share:.0%} measured**")
    before = sum(len(passes(day(n), home.grid)) for n in (0, 1))
    today = "no2.granules g join no2.granule_days on granule = g.id where day = :day"
    ((cloudy,),) = rows(home, f"select sum((pixels->'cloud')::int) from {today}", day=day(2))
    for expected in (
        f"| fetched from the source | {len(passes(day(2), home.grid))} |",
        f"| skipped: fetched before | {before} |",
        "| refused | 1 |",
        "it is BUFR",
        f"| cloud | {cloudy} |",
        f"| {day(2)} | ",
        *(
            f"| {stage} | "
            for stage in ("search", "download", "regrid", "fill", "publish", "score")
        ),
    ):
        assert expected in report


def test_a_poll_writes_a_finished_months_bulletin_and_says_where(
    home, stand_in, set_day, tmp_path, capsys
):
    set_day(0)
    ingest(
        home,
        netcdf(tmp_path / "may.nc", [field(0), field(1)], day(-2), instrument="simulated GOME-2"),
    )
    page = home.path / "bulletins/2025-05.html"
    run_flow(poll, home)
    assert not page.exists()
    set_day(3)
    assert f"The bulletin for 2025-05 is in {page}" in run_flow(poll, home)
    assert str(page) in capsys.readouterr().out
    assert "May 2025" in page.read_text()
    assert "bulletin" not in run_flow(poll, home)
    page.unlink()
    run_flow(poll, home)
    assert own_runs(home)[-1].name == "bulletin for 2025-05"


def test_old_runs_are_pruned_with_their_artifacts(home, new_home, tmp_path, monkeypatch):
    other, path, now = new_home(), netcdf(tmp_path / "a.nc", [field()]), days.now()
    for each in (home, other):
        ingest(each, path)
    (kept,) = own_runs(home)
    with get_client(sync_client=True) as client:
        idle = client.create_flow_run(
            poll, tags=[*kept.tags, IDLE_TAG], state=kept.state.fresh_copy()
        )
    for later, left in ((0, [kept.id, idle.id]), (2, [kept.id]), (31, [])):
        monkeypatch.setattr(days, "now", lambda later=later: now + timedelta(later))
        prune_runs(home)
        assert [run.id for run in own_runs(home)] == left
        assert len(artifacts(kept)) == 2 * bool(left)
    assert len(artifacts(*own_runs(other))) == 2


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
def test_a_browser_shows_the_picture_and_names_as_text(home, prefect_access, tmp_path):
    names = ["![a](x) <img src=x> | `b` __c__.nc", "www.example.org a\\|b.nc"]
    for name in names:
        (tmp_path / name).write_text(name)
    with pytest.raises(IncompleteError):
        ingest(home, *granules(tmp_path / "in"), *(tmp_path / name for name in names))
    (run,) = own_runs(home)
    only_loopback = [
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        "--no-proxy-server",
    ]
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=only_loopback
        )
        page = browser.new_page()
        page.goto(prefect_access.ui_url)
        page.locator("input[type=password]").fill(prefect_access.login)
        page.keyboard.press("Enter")
        expect(page.get_by_text("Logout")).to_be_visible()
        page.goto(f"{prefect_access.ui_url}/runs/flow-run/{run.id}")
        page.get_by_role("tab", name="Artifacts").click()
        page.get_by_text("before-and-after", exact=True).click()
        picture = page.locator("img[src^='data:image/png']")
        expect(picture).to_be_visible()
        expect(picture).to_have_js_property("naturalWidth", 1200)
        page.go_back()
        page.get_by_text("report", exact=True).click()
        expect(page.get_by_role("cell", name=names[0], exact=True)).to_be_visible()
        assert page.locator("table a, table img").count() == 0


def test_each_stage_is_a_named_task_over_a_batch_of_days(home, tmp_path):
    path = netcdf(tmp_path / "a.nc", [field(seed) for seed in range(40)])
    run_flow(maps.ingest, home, Many.of([path]), Options())
    own = FlowRunFilter(id={"any_": [own_runs(home)[0].id]})
    expected = sorted(["read", "score", *2 * ["regrid", "fill", "publish"]])
    with get_client(sync_client=True) as client:

        def names():
            return sorted(x.name.split("-")[0] for x in client.read_task_runs(flow_run_filter=own))

        eventually(lambda: len(names()) >= len(expected))
        assert names() == expected


def test_more_paths_than_prefect_takes_as_parameters(home, tmp_path):
    (folder := tmp_path.joinpath(*["long" * 60] * 12)).mkdir(parents=True)
    first = netcdf(tmp_path / "a.nc", [field()])
    paths = [shutil.copy(first, folder / f"{number}.nc") for number in range(200)]
    assert sum(len(str(path)) for path in paths) > 524_288
    assert "1 new, 199 known" in ingest(home, *paths)


def test_a_dead_run_is_found_behind_a_page_of_others(home, monkeypatch):
    read = SyncPrefectClient.read_flow_runs
    monkeypatch.setattr(SyncPrefectClient, "read_flow_runs", lambda *x, **y: read(*x, **y, limit=2))
    with get_client(sync_client=True) as client:
        for _ in range(5):
            client.create_flow_run(poll, tags=[home_tag(home)], state=Pending())
    later = days.now() + timedelta(hours=1)
    monkeypatch.setattr(days, "now", lambda: later)
    prune_runs(home)
    monkeypatch.undo()
    assert [run.state.is_crashed() for run in own_runs(home)] == [True] * 5


def logs(run):
    with get_client(sync_client=True) as client:
        found = client.read_logs(LogFilter(flow_run_id={"any_": [run.id]}))
    return [each.message for each in found]


def test_a_poll_that_overlaps_another_is_not_green(home):
    with FileLock(home.path / "locks/poll"), pytest.raises(SkippedError):
        run_flow(poll, home)
    (run,) = own_runs(home)
    assert (run.state.name, run.state.is_cancelled()) == ("Skipped", True)
    assert run.name == "poll: skipped, as another poll is running; no map yet"


def test_backfills_that_fail_or_find_nothing_say_why(home, stand_in, set_day, lasting_workers):
    set_day(0)
    with pytest.raises(No2fillError) as caught:
        run_flow(maps.backfill, home, day(1), day(2))
    for _ in range(2):
        run_flow(maps.backfill, home, DAY, DAY)
    failed, _, held = own_runs(home)
    assert (failed.state.name, failed.state.message) == ("Failed", str(caught.value))
    assert failed.name == f"backfill {day(1)} to {day(2)}: failed; no map yet"
    assert held.name == f"backfill: {DAY} already held; newest map {DAY}"
    eventually(lambda: any("already has all" in each for each in logs(held)))
    assert [x for x in logs(failed) if not x.startswith("Beginning")] == [str(caught.value)]


def test_a_run_makes_no_home_and_works_on_no_other(home, new_home, tmp_path, monkeypatch):
    monkeypatch.setenv("NO2FILL_HOME", str(tmp_path / "typo"))
    with pytest.raises(HomeError, match="there is no home"):
        poll()
    assert not (tmp_path / "typo").exists()
    monkeypatch.setenv("NO2FILL_HOME", str(new_home().path))
    with tags(home_tag(home)), pytest.raises(HomeError, match="its own work pool"):
        poll()


def test_a_command_killed_before_it_marks_its_run_is_closed_by_the_next(home, tmp_path):
    (home.servers / "runs").mkdir()
    (home.servers / "runs" / str(mark := uuid4())).touch()
    with get_client(sync_client=True) as client:
        for own in (mark, uuid4()):
            own_tags = [home_tag(home), f"process-{own.hex[:12]}"]
            client.create_flow_run(poll, tags=own_tags, state=Running())
    ingest(home, netcdf(tmp_path / "a.nc", [field()]))
    assert [run.state.name for run in own_runs(home)] == ["Crashed", "Running", "Completed"]
