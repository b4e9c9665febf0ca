"""The read-only role cannot stop the service, and its queries take little memory."""

import tracemalloc
from contextlib import ExitStack, closing
from io import StringIO
from types import SimpleNamespace

import psycopg2
import pytest

from pipeline.analyse.query import query_to_csv
from pipeline.core.errors import ServerError
from pipeline.home.folder import Home
from pipeline.stores import postgres
from pipeline.stores.database import as_reader, is_restricted, open_database, reader_url
from tests.support.files import netcdf
from tests.support.jobs import ingest
from tests.support.simulated import field


@pytest.fixture(scope="module")
def embedded(tmp_path_factory):
    """Unlike the other tests' databases, this one is owned by a role that is no superuser."""
    home = Home.open(tmp_path_factory.mktemp("embedded"))
    with open_database(home) as engine:
        yield home, engine, reader_url(engine, home)
    postgres.stop(home)


def connect(url):
    connection = psycopg2.connect(url.render_as_string(hide_password=False))
    connection.autocommit = True
    return closing(connection)


def csv_of(embedded, query):
    query_to_csv(embedded[1], embedded[0], query, output := StringIO())
    return output.getvalue()


@pytest.mark.parametrize(
    "statement",
    [
        "select pg_advisory_lock(hashtext('no2fill schema'))",
        "select pg_try_advisory_xact_lock_shared(1, 2)",
        "select lo_create(0)",
        "select lo_creat(-1)",
        "select lo_from_bytea(0, 'a')",
        "select pg_logical_emit_message(false, 'a', 'b')",
        "create temporary table a ()",
        "create table public.a ()",
        "set temp_file_limit = -1",
        "lock no2.days",
        "alter role current_user connection limit -1",
    ],
)
def test_it_can_take_no_lock_and_store_nothing(embedded, statement):
    with connect(embedded[2]) as connection:
        connection.cursor().execute("set default_transaction_read_only = off")
        with pytest.raises(psycopg2.errors.InsufficientPrivilege):
            connection.cursor().execute(f"select; {statement}")


@pytest.mark.parametrize("database", ["postgres", "template1"])
def test_it_can_enter_no_other_database(embedded, database):
    with pytest.raises(psycopg2.OperationalError, match="permission denied"):
        connect(embedded[2].set(database=database))


def test_the_service_goes_on_while_it_holds_all_its_connections(embedded, tmp_path):
    home, _, url = embedded
    with ExitStack() as held:
        with pytest.raises(psycopg2.OperationalError, match="too many connections for role"):  # noqa: PT012
            for _ in range(90):
                connection = held.enter_context(connect(url))
                connection.cursor().execute("begin; table no2.days; table no2.latest_map")
        assert "1 day(s) published" in ingest(home, netcdf(tmp_path / "a.nc", [field()]))


def test_a_server_that_an_older_version_set_up_is_restricted(embedded):
    home, engine, url = embedded
    administrator = url.set(username="postgres", password=home.password("postgres"))
    with connect(administrator) as connection:
        connection.cursor().execute("""
            grant execute on function lo_create to public;
            comment on database no2fill is 'Set up by no2fill'
        """)
    for expected in (False, True):
        with as_reader(engine, home) as reader:
            assert is_restricted(reader) == expected
        postgres.start(home)


@pytest.mark.parametrize("start", ["", "set work_mem = '8MB'; -- a; b\n", "select ';';"])
def test_rows_are_written_as_they_arrive(embedded, start):
    sizes = []
    query = (
        f"{start} select n, repeat('a', 9000 * (n / 5000)) from generate_series(1, 8000) n; -- End."
    )
    tracemalloc.start()
    query_to_csv(
        embedded[1],
        embedded[0],
        query,
        SimpleNamespace(write=lambda x: sizes.append(x.count("\n"))),
    )
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert sum(sizes) == 8001
    assert peak < 20e6


@pytest.mark.parametrize("count", [0, 15, 16, 17, 144, 5000])
def test_no_row_is_lost_between_batches(embedded, count):
    found = csv_of(embedded, f"select generate_series(1, {count}) as n").split()
    assert found == ["n", *map(str, range(1, count + 1))]


def test_statements_that_have_no_cursor_and_mistakes(embedded):
    assert "Result" in csv_of(embedded, "explain select 1")
    assert csv_of(embedded, r"select '\' as a, ';' as b") == "a,b\n\\,;\n"
    with pytest.raises(ServerError, match=r"LINE 1: select nothing\n"):
        csv_of(embedded, "select nothing")
