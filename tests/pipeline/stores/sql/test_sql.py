from io import StringIO

import numpy as np
import pytest
from rasterio.io import MemoryFile

from models.interface import Maps
from pipeline.analyse.query import query_to_csv
from pipeline.core.errors import ServerError
from pipeline.core.grid import Grid
from pipeline.home.folder import Home
from pipeline.stores.database import as_reader
from pipeline.sync import open_stores
from tests.support.files import DAY, SMALL, day
from tests.support.publishing import put
from tests.support.service import published, rows
from tests.support.simulated import field

MAPS = Maps.of(field(gaps=0), abs(field(1)), np.isfinite(field(2)))


@pytest.fixture
def sql(stores):
    put(stores, DAY, MAPS)
    put(stores, day(2), MAPS)

    def run(query):
        output = StringIO()
        query_to_csv(stores.engine, stores.home, query, output)
        return output.getvalue()

    return run


def at(home, lon, lat):
    query = "select no2, sigma, observed from no2.at_point(:lon, :lat, :day, :day)"
    ((no2, sigma, observed),) = rows(home, query, lon=float(lon), lat=float(lat), day=DAY)
    return np.float32(no2), np.float32(np.nan if sigma is None else sigma), observed


def cell(row, column):
    return MAPS.no2[row, column], MAPS.sigma[row, column], MAPS.observed[row, column]


def test_tiles_are_numbered_row_by_row_and_read_back_whole(home, sql):
    query = "select tile, st_width(rast), st_height(rast), st_srid(rast) from no2.maps"
    assert rows(home, f"{query} where day = :day order by 1", day=DAY) == [
        (0, 64, 64, 4326),
        (1, 26, 64, 4326),
        (2, 64, 6, 4326),
        (3, 26, 6, 4326),
    ]
    np.testing.assert_equal(vars(published(home, DAY)), vars(MAPS))


def test_map_is_the_whole_raster(home, sql):
    ((content, nothing),) = rows(home, "select st_astiff(no2.map(:d)), no2.map(:d + 1)", d=DAY)
    with MemoryFile(bytes(content)) as file, file.open() as raster:
        assert raster.transform.almost_equals(SMALL.transform)
        bands = raster.read(masked=True).filled(np.nan)
    np.testing.assert_array_equal(bands, list(vars(MAPS).values()))
    assert nothing is None


def test_at_point_finds_the_cell(home, sql):
    for row, column in np.random.default_rng(0).integers(0, SMALL.shape, (25, 2)):
        np.testing.assert_equal(at(home, SMALL.lons[column], SMALL.lats[row]), cell(row, column))


def test_an_edge_belongs_to_the_cell_to_its_south_east(home, sql):
    for lon, lat, row, column in (
        (-5.6, 29.6, 64, 64),
        (-12, 36, 0, 0),
        (-3, 29, 69, 89),
        (-11.7, 35.7, 3, 3),
        (354.4, 29.6, 64, 64),
    ):
        np.testing.assert_equal(at(home, lon, lat), cell(row, column))


def test_at_point_on_a_grid_across_180(new_home):
    home = new_home(Grid(**SMALL.model_dump() | {"west": 175}))
    with open_stores(home.path) as stores:
        put(stores, DAY, MAPS)
    np.testing.assert_equal(at(home, -179.95, 35.95), cell(0, 50))


@pytest.mark.parametrize(
    "point", [(33.6, -7.6), (-12.01, 33), (-7, 28.99), (np.nan, 33), (-7, np.nan)]
)
def test_a_point_off_the_grid_is_an_error(home, sql, point):
    with pytest.raises(ServerError, match="off the grid"):
        at(home, *point)


def test_a_series_shows_its_missing_days(sql):
    lines = sql("select * from no2.at_point(-11.95, 35.95, '2025-06-01', '2025-06-03');").split()
    assert lines[0] == "day,no2,sigma,observed,provisional,best,best_sigma"
    assert lines[2] == "2025-06-02,,,,,,"
    assert np.float32(lines[3].split(",")[1]) == MAPS.no2[0, 0]
    assert lines[3].split(",")[4] == "false"
    with pytest.raises(ServerError, match="not after the last"):
        sql("select * from no2.at_point(-7, 33, '2025-06-02', '2025-06-01')")


def test_text_stays_text_in_csv(sql):
    query = """select '=1+1' "@a", -1.5 b, 'x,"y"' c, '100% :d' d, 'مراكش' e, E'a\\r=b' f"""
    assert sql(query) == '\'@a,b,c,d,e,f\n\'=1+1,-1.5,"x,""y""",100% :d,مراكش,"a\r=b"\n'


@pytest.mark.parametrize(
    "query",
    [
        "delete from no2.days",
        "commit; begin read write; reset role; delete from no2.days; commit; select 1",
        "commit; begin read write; create table no2.mine (); commit; select 1",
        "select pg_read_file('pg_hba.conf')",
    ],
)
def test_the_read_only_role_cannot_write(home, sql, query):
    with pytest.raises(ServerError, match="read-only|permission denied"):
        sql(query)
    assert rows(home, "select count(*) from no2.maps") == [(8,)]


def test_a_date_that_could_be_read_two_ways_is_an_error(sql):
    with pytest.raises(ServerError, match="01/06/2025"):
        sql("select * from no2.at_point(-7, 33, '01/06/2025', '05/06/2025')")


def test_an_owners_login_in_the_query_string_does_not_reach_the_reader(stores, monkeypatch):
    url = stores.engine.url
    login = f"user={url.username}&password={url.password}"
    monkeypatch.setenv(
        "NO2FILL_DATABASE_URL", f"postgresql://{url.host}:{url.port}/{url.database}?{login}"
    )
    with open_stores(stores.home.path) as other, as_reader(other.engine, other.home) as connection:
        assert connection.exec_driver_sql("select current_user").scalar().startswith("no2_reader")
        assert url.password not in connection.engine.url.render_as_string(hide_password=False)


def test_the_role_follows_its_timeout_setting(stores, sql, monkeypatch):
    assert sql("show statement_timeout").split()[1] == "2min"
    monkeypatch.setenv("NO2FILL_SQL_TIMEOUT_SECONDS", "0.3")
    with pytest.raises(ServerError, match="statement timeout"):
        query_to_csv(stores.engine, Home.open(stores.home.path), "select pg_sleep(9)", StringIO())


def test_all_that_analysts_see_has_a_comment(sql):
    query = """
        select relname || '.' || attname from pg_class c join pg_attribute on attrelid = c.oid
        where relnamespace = 'no2'::regnamespace and relkind in ('r', 'v') and attnum > 0
            and coalesce(obj_description(c.oid, 'pg_class'), '') not like 'Internal%'
            and num_nulls(obj_description(c.oid, 'pg_class'), col_description(c.oid, attnum)) > 0
        union all
        select proname from pg_proc
        where pronamespace = 'no2'::regnamespace and obj_description(oid, 'pg_proc') is null
    """
    assert sql(query).split()[1:] == []
