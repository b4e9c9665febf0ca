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
from pipeline.publish.encoding import decode_bands
from pipeline.stores.database import LATEST_REVISION, MIGRATIONS, engine_for
from pipeline.sync import open_stores
from tests.support.files import DAY, SMALL
from tests.support.publishing import put, varied
from tests.support.service import published, rows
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
                f"copy (select {columns} from no2.{table}) to stdout", copy := StringIO()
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


def at_revision(home, revision, *statements):
    engine = engine_for(make_url(home.settings.database_url.get_secret_value()))
    with engine.begin() as connection:
        settings = Config(attributes={"connection": connection})
        settings.set_main_option("script_location", str(MIGRATIONS))
        upgrade(settings, revision)
        for statement in statements:
            connection.exec_driver_sql(statement)
    engine.dispose()


def test_views_on_the_table_of_maps_move_to_the_view_and_nothing_else_is_dropped(
    new_home, new_database
):
    home = new_home(database=new_database(is_empty=True))
    at_revision(
        home,
        "0006",
        "create view no2.own with (security_barrier) as select day, rast from no2.maps",
        "create materialized view no2.kept as select day from no2.maps",
        "grant select on no2.maps to public",
    )
    with pytest.raises(No2fillError, match="(?s)materialized view no2.kept.*Nothing was changed"):
        rows(home, "select 1")
    at_revision(home, "0006", "drop materialized view no2.kept")
    with open_stores(home.path) as stores:
        put(stores, DAY, varied())
    assert rows(home, "select count(*) from no2.own") == [(4,)]
    assert rows(home, "select reloptions from pg_class where relname = 'own'")[0][0]
    for table in ("maps", "blocks", "best_blocks", "home"):
        assert rows(home, f"select has_table_privilege('public', 'no2.{table}', 'select')")[0][0]


@pytest.mark.parametrize("share", [0, 0.5, 1])
def test_rasters_and_python_read_back_every_band_as_it_was_published(stores, share):
    plain, random = varied(), np.random.default_rng(0)
    observed = random.random(SMALL.shape) < share
    observed[:40], observed[-1, -1] = share == 1, True
    sigma = np.where(observed & (random.random(SMALL.shape) < 0.5), np.nan, plain.sigma)
    best, best_sigma = (np.where(observed, x * 0.9, x) for x in (plain.no2, plain.sigma))
    put(stores, DAY, maps := Maps(plain.no2, sigma, observed, best, best_sigma))
    bands = np.array([*vars(maps).values()], "f4")
    np.testing.assert_array_equal([*vars(published(stores.home, DAY)).values()], bands)
    ((whole,),) = rows(stores.home, "select st_asbinary(no2.map(:day))", day=DAY)
    np.testing.assert_array_equal(decode_bands(whole, SMALL.shape), bands)
    query = """
        select st_asbinary(st_union(rast)),
            bool_and(st_hausdorffdistance(st_envelope(rast), geom) < 1e-9)
        from no2.maps
    """
    ((joined, has_outlines),) = rows(stores.home, query)
    np.testing.assert_array_equal(decode_bands(joined, SMALL.shape), bands)
    assert has_outlines
