from datetime import timedelta

import pytest

from pipeline.core import days
from pipeline.core.errors import UnavailableError
from pipeline.operate.concerns import Streak, counting_failures, streaks
from pipeline.operate.status import Status
from pipeline.stores.servers import SERVICE, Server
from tests.support.publishing import put, varied
from tests.support.service import rows


def ago(count):
    return days.now().date() - timedelta(count)


def concerns(home):
    return list(Status.of(home.path).concerns)


def test_the_newest_map_may_be_of_yesterday(stores):
    assert concerns(stores.home) == ["stale"]
    for age, expected in ((40, ["stale"]), (4, ["stale"]), (2, ["stale"]), (1, [])):
        put(stores, ago(age), varied())
        assert concerns(stores.home) == expected
    missing = Status.of(stores.home.path).holdings.missing_days
    assert missing == [*days.between(ago(30), ago(5)), ago(3)]


@pytest.mark.parametrize(
    ("earlier", "recent", "within_90", "count", "is_concern"),
    [
        (0.95, 1.0, 0.9, 7, False),
        (1.15, 1.15, 0.9, 7, True),
        (0.7, 0.9, 0.9, 7, True),
        (0.95, 0.95, 0.7, 7, True),
        (None, 2.0, 0.5, 4, False),
    ],
)
def test_falling_skill(stores, earlier, recent, within_90, count, is_concern):
    put(stores, ago(0), varied())
    for age, ratio in enumerate([recent] * count + [earlier] * 20 * bool(earlier)):
        values = f"'{ago(age)}', 'm', 1000, 1, {ratio * 4e14}, 0, {within_90}, 1, 4e14"
        rows(stores.home, f"insert into no2.skill values ({values}, null, null, null, null, now())")
    rows(stores.home, "update no2.skill set within_90 = null where day = :day", day=ago(1))
    assert concerns(stores.home) == ["skill"] * is_concern


def test_disk_model_and_database(stores, monkeypatch):
    monkeypatch.setenv("NO2FILL_LEAST_FREE_GB", "1e9")
    monkeypatch.setenv("NO2FILL_MODEL", "gone.safetensors")
    monkeypatch.setenv("NO2FILL_DATABASE_URL", "postgresql://a:hush@127.0.0.1:9/b")
    status = Status.of(stores.home.path)
    assert sorted(status.concerns) == ["database", "disk", "model"]
    assert str(status).startswith("Degraded.")
    assert "hush" not in status.model_dump_json()


def test_failures_count_until_a_success_and_a_kill_is_one(home):
    for error in (UnavailableError("down"), KeyboardInterrupt(), ValueError("hush")):
        with pytest.raises(type(error)), counting_failures(home, "poll"):
            raise error
    assert streaks(home) == {"poll": Streak(failures=3, last_cause="ValueError")}
    with counting_failures(home, "poll"):
        assert "failing poll" in concerns(home)
    assert streaks(home) == {}


def test_a_stopped_service_and_changed_screening(stores, monkeypatch):
    put(stores, ago(0), varied())
    with Server(stores.home, SERVICE).as_this_process():
        assert concerns(stores.home) == []
    monkeypatch.setenv("NO2FILL_MAX_CLOUD_FRACTION", "0.3")
    assert concerns(stores.home) == ["settings", "service"]


def test_an_unknown_satellite_is_a_bad_setting(stores, monkeypatch):
    monkeypatch.setenv("NO2FILL_SATELLITES", "Metop-A, Metop-D")
    assert "Metop-D, which is none of" in Status.of(stores.home.path).concerns["settings"]
