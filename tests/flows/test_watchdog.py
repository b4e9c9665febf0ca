from contextlib import suppress

import pytest

from flows.maps import poll
from flows.run import run_flow
from flows.watchdog import watchdog
from pipeline.core.errors import AlertError, ServerError, UnavailableError
from pipeline.core.grid import MOROCCO
from pipeline.operate.concerns import counting_failures
from pipeline.simulator.stand_in import SEARCH, Reply
from tests.support.files import day, passes
from tests.support.runs import own_runs

pytestmark = pytest.mark.usefixtures("lasting_workers")


@pytest.fixture
def home(new_home, inbox):
    return new_home(MOROCCO, f'alert_block = "{inbox.block}"')


@pytest.fixture
def news(home, inbox):
    """The watchdog runs twice, since the second run must add nothing."""

    def watch():
        for _ in range(2):
            with suppress(AlertError):
                run_flow(watchdog, home)
        return inbox.subjects()

    return watch


def test_an_outage_and_a_dead_service_each_alert_once_and_clear(home, stand_in, set_day, news):
    set_day(0)
    run_flow(poll, home)
    assert news() == []
    stand_in.fail(SEARCH, lambda _: Reply(429, b""), times=3)
    for expected in ([], [], ["no2fill alert: failing poll"]):
        with pytest.raises(UnavailableError):
            run_flow(poll, home)
        assert news() == expected
    run_flow(poll, home)
    assert news() == ["no2fill cleared: failing poll"]
    set_day(2)
    assert news() == ["no2fill alert: stale, polling"]
    run_flow(poll, home)
    assert news() == ["no2fill cleared: stale, polling"]


def test_a_silent_satellite(home, stand_in, set_day, news):
    stand_in.products.withheld.update(
        x for n in (1, 2, 3) for x in passes(day(n)) if x.satellite == "C"
    )
    for offset, expected in (
        (2, []),
        (3, ["no2fill alert: silent Metop-C"]),
        (4, ["no2fill cleared: silent Metop-C"]),
    ):
        set_day(offset)
        run_flow(poll, home)
        assert news() == expected


def test_a_damaged_record_of_alerts_repeats_them(home, news):
    assert news() == ["no2fill alert: stale"]
    next(home.servers.glob("alerts/*.json")).write_text("{")
    assert news() == ["no2fill alert: stale"]


def test_a_poll_that_is_catching_up_is_not_stale(home, news):
    with counting_failures(home, "poll"):
        assert news() == []
    assert news() == ["no2fill alert: stale"]


def test_an_alert_that_fails_is_sent_later_and_its_url_is_not_shown(home, inbox, news, caplog):
    inbox.status = 500
    with caplog.at_level("DEBUG"), pytest.raises(ServerError, match=r"alert \(HTTP 500\)$"):
        run_flow(watchdog, home)
    assert inbox.secret not in caplog.text
    inbox.status = 200
    assert news() == ["no2fill alert: stale"]


def test_nothing_clears_while_the_database_is_down(home, news, monkeypatch):
    assert news() == ["no2fill alert: stale"]
    with monkeypatch.context() as patch:
        patch.setenv("NO2FILL_DATABASE_URL", "postgresql://a:b@127.0.0.1:9/c")
        assert news() == ["no2fill alert: database"]
    assert news() == ["no2fill cleared: database"]


def test_a_block_that_does_not_exist_is_named(home, monkeypatch):
    monkeypatch.setenv("NO2FILL_ALERT_BLOCK", "slack-webhook/nobody")
    with pytest.raises(ServerError, match="no block 'slack-webhook/nobody'"):
        run_flow(watchdog, home)


def test_spoilt_settings_are_announced_through_the_spare_block(home, inbox, news):
    assert news() == ["no2fill alert: stale"]
    sound = (path := home.path / "no2fill.toml").read_text()
    path.write_text(f"{sound}\neumetsat_secrt = 'hush'")
    with pytest.raises(AlertError):
        run_flow(watchdog, home, inbox.block)
    assert "eumetsat_secrt" in inbox.received[0]["body"]
    assert "hush" not in inbox.received[0]["body"]
    path.write_text(sound)
    assert news() == ["no2fill alert: settings", "no2fill cleared: settings"]


def test_a_standing_alert_is_not_shown_as_nothing_new(home, news):
    assert news() == ["no2fill alert: stale"]
    first, again = own_runs(home)
    assert again.name == "watchdog: alert stands: stale; no map yet"
    assert [(x.state.name, x.state.is_completed()) for x in (first, again)] == [
        ("Alert", False)
    ] * 2
