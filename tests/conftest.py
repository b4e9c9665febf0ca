"""Real servers, started once. Each test gets a home and a database of its own on them."""

import atexit
import os
from contextlib import nullcontext
from datetime import timedelta
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from uuid import uuid4

import pytest

from flows import reuse_freed_memory
from pipeline.core import days
from pipeline.core.days import midnight
from pipeline.core.settings import forget_inherited_variables
from pipeline.core.workers import Worker
from pipeline.home.folder import Home
from pipeline.prior.cropping import Cropper
from pipeline.stores import prefect_server
from pipeline.stores.prefect_server import stop_all
from pipeline.sync import open_stores
from tests.support.faulty_store import EditableProducts, FaultyStore
from tests.support.files import DAY, SMALL, day
from tests.support.service import database_on
from tests.support.webhook import receiving

# Before any test imports Prefect: nothing inherited may point a test at a real service.
forget_inherited_variables()
reuse_freed_memory()
_PRIVATE = TemporaryDirectory()
os.environ.update(
    prefect_server.NO_ANALYTICS,
    PREFECT_HOME=f"{_PRIVATE.name}/prefect",
    PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL="CRITICAL",
    EUMDAC_HOME=f"{_PRIVATE.name}/eumdac",
    NO2FILL_HOME=f"{_PRIVATE.name}/home",
    NO2FILL_EUMETSAT_URL="http://127.0.0.1:9",
    NO2FILL_TROPOMI_URL="http://127.0.0.1:9",
    AWS_EC2_METADATA_DISABLED="true",
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    AWS_ENDPOINT_URL="http://127.0.0.1:9",
    ORT_DISABLE_TELEMETRY="1",
    no_proxy="127.0.0.1",
)

# Exit handlers run last first, so Prefect sends its last events before its server is stopped.
_SERVER_HOMES = []
atexit.register(lambda: [stop_all(home) for home in _SERVER_HOMES])


def pytest_addoption(parser):
    parser.addoption("--fault-rounds", type=int, default=1)
    parser.addoption("--fault-seed", type=int, default=0)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """One process takes all the tests of a costly fixture, so that it is set up only once."""
    for item in items:
        costly = [name for name in ("prefect_access", "archive") if name in item.fixturenames]
        group = costly[0] if costly else item.path.stem
        item.add_marker(pytest.mark.xdist_group(group))


@pytest.fixture(scope="session")
def shared():
    path = Path(__file__).parents[2] / "shared"
    if not (path / "accuracy").is_dir():
        pytest.skip("the reference data in ../shared are absent")
    return path


@pytest.fixture(scope="session")
def server_home(tmp_path_factory):
    home = Home.open(tmp_path_factory.mktemp("servers"))
    _SERVER_HOMES.append(home)
    return home


@pytest.fixture(scope="session")
def new_database(server_home):
    return partial(database_on, server_home)


@pytest.fixture
def new_home(tmp_path, new_database):
    def create(grid=SMALL, settings="", database=None):
        path = tmp_path / f"home-{uuid4().hex[:6]}"
        path.mkdir()
        (path / "no2fill.toml").write_text(
            f'database_url = "{database or new_database()}"\n{settings}'
        )
        return Home.open(path, grid)

    return create


@pytest.fixture
def home(new_home):
    return new_home()


@pytest.fixture
def stores(home):
    with open_stores(home.path) as opened:
        yield opened


@pytest.fixture(scope="session")
def prefect_access(server_home):
    access = prefect_server.start(server_home)
    prefect_server.wait(server_home)
    return access


@pytest.fixture
def prefect(external, request, monkeypatch):
    from prefect.settings import temporary_settings  # noqa: PLC0415

    # A run's picture takes a quarter of a small ingest, and few tests look at it.
    if not request.node.get_closest_marker("draws"):
        monkeypatch.setattr("pipeline.analyse.run_picture.draw_png", lambda *_: b"")
    with temporary_settings(external):
        yield


@pytest.fixture
def stand_in(monkeypatch):
    """Holds DAY and the two days after it, until a test moves its clock."""
    store = FaultyStore(EditableProducts(midnight(DAY), lambda: midnight(day(3))))
    with store.serving() as variables:
        for variable, value in variables.items():
            monkeypatch.setenv(variable, value)
        yield store


@pytest.fixture
def set_day(stand_in, monkeypatch):
    """Moves the clocks of the service and the Data Store to an evening."""

    def move(offset):
        stand_in.products.clock = lambda: days.midnight(day(offset)) + timedelta(hours=20)
        monkeypatch.setattr(days, "now", stand_in.products.clock)
        stand_in.requests.clear()

    monkeypatch.setenv("NO2FILL_FETCH_ATTEMPTS", "1")
    return move


@pytest.fixture
def external(prefect_access):
    return {
        x: prefect_access.client_environment[x]
        for x in ("PREFECT_API_URL", "PREFECT_API_AUTH_STRING")
    }


@pytest.fixture
def inbox(prefect):
    with receiving() as opened:
        yield opened


@pytest.fixture(scope="session")
def fetching_workers():
    with Worker("pipeline.fetch.data_store") as fetching, Cropper() as cropping:
        yield fetching, cropping


@pytest.fixture
def lasting_workers(fetching_workers, monkeypatch):
    """Tests that are not about worker processes share them, since each takes a while to start."""
    fetching, cropping = fetching_workers
    monkeypatch.setattr("pipeline.fetch.source.Worker", lambda _: fetching)
    monkeypatch.setattr("pipeline.fetch.source.Fetcher.__exit__", lambda *_: None)
    monkeypatch.setattr("pipeline.prior.scenes.Cropper", lambda: nullcontext(cropping))
