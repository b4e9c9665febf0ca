from io import StringIO

import numpy as np
import pytest
from alembic.command import upgrade
from alembic.config import Config
from alembic.script import ScriptDirectory
from sqlalchemy import make_url

from models.interface import Maps
from pipeline.core.errors import HomeError, No2fillError
from pipeline.home.folder import Home
from pipeline.stores.database import LATEST_REVISION, MIGRATIONS, engine_for
from tests.support.files import DAY
from tests.support.publishing import put, varied
from tests.support.service import rows
from tests.support.simulated import field


def test_the_stated_revision_is_alembics_head(home):
    assert ScriptDirectory(str(MIGRATIONS)).get_current_head() == LATEST_REVISION
    assert rows(home, "table no2.alembic_version") == [(LATEST_REVISION,)]


def test_maps_of_the_first_revision_open_whole(stores, new_home, new_database):
    put(stores, DAY, Maps(varied().no2, field(), varied().observed, *[field() * np.nan] * 2))
    old = new_home(database=new_database(is_empty=True))
    engine = engine_for(make_url(old.settings.database_url.get_secret_value()))
    with engine.begin() as connection, stores.engine.connect() as source:
        settings = Config(attributes={"connection": connection})
        settings.set_main_option("script_location", str(MIGRATIONS))
        upgrade(settings, "0001")
        for table in ("home", "days", "maps"):
            columns = ", ".join(connection.exec_driver_sql(f"table no2.{table}").keys())
            source.connection.cursor().copy_expert(
                f"copy no2.{table} ({columns}) to stdout", copy := StringIO()
            )
            copy.seek(0)
            connection.connection.cursor().copy_expert(f"copy no2.{table} from stdin", copy)
        connection.exec_driver_sql("update no2.home set id = %s", (old.id,))
    engine.dispose()
    query = "select b::text from no2.blocks b order by block"
    assert rows(old, query) == rows(stores.home, query)
    assert rows(old, "select count(*), min(first_day) from no2.blocks, no2.latest_map") == [
        (30, DAY)
    ]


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
