import pytest
from alembic.script import ScriptDirectory

from pipeline.database.connection import LATEST_REVISION, MIGRATIONS
from pipeline.errors import HomeError, No2fillError
from pipeline.home import Home
from tests.support.service import rows


def test_the_stated_revision_is_alembics_head(home):
    assert ScriptDirectory(str(MIGRATIONS)).get_current_head() == LATEST_REVISION
    assert rows(home, "table no2.alembic_version") == [(LATEST_REVISION,)]


def test_a_database_refuses_another_home(home, tmp_path, monkeypatch):
    assert rows(home, "select id from no2.home") == [(home.id,)]
    monkeypatch.setenv("NO2FILL_DATABASE_URL", home.settings.database_url.get_secret_value())
    with pytest.raises(HomeError, match="another home"):
        rows(Home.open(tmp_path / "other"), "select 1")


def test_a_newer_database_is_refused(home):
    rows(home, "update no2.alembic_version set version_num = '9999'")
    with pytest.raises(HomeError, match="newer no2fill"):
        rows(home, "select 1")


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("postgresql://me:hunter2@127.0.0.1:9/db", "cannot use the database"),
        ("postgresql://me:x@hunter2@127.0.0.1:9/db", "percent-encoded"),
        ("mysql://me:hunter2@127.0.0.1:9/db", "must look like"),
        ("hunter2", "must look like"),
    ],
)
def test_a_bad_url_is_explained_without_its_password(tmp_path, monkeypatch, url, message):
    monkeypatch.setenv("NO2FILL_DATABASE_URL", url)
    with pytest.raises(No2fillError, match=message) as caught:
        rows(Home.open(tmp_path), "select 1")
    assert "hunter2" not in str(caught.value)
