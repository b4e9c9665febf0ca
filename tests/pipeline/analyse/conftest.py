import pytest

from pipeline.home.folder import Home
from pipeline.sync import open_stores
from tests.support.archive import GRID, store


@pytest.fixture(scope="session")
def archive(tmp_path_factory, new_database):
    """Tests share this home, and must not change it."""
    path = tmp_path_factory.mktemp("archive")
    (path / "no2fill.toml").write_text(f'database_url = "{new_database()}"')
    with open_stores(Home.open(path, GRID).path) as stores:
        return store(stores)
