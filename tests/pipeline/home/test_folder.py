import json

import pytest
from pyresample.geometry import AreaDefinition

from pipeline.core.errors import HomeError, SettingsError
from pipeline.core.grid import MOROCCO
from pipeline.core.settings import Settings, load_settings, template
from pipeline.home.folder import FORMAT, Home
from tests.support.files import SMALL


def test_a_new_home_is_morocco(tmp_path):
    grid = Home.open(tmp_path / "new" / "home").grid
    assert isinstance(grid.area, AreaDefinition)
    assert grid.area.area_extent == (-18, 19.2, 1.2, 38.4)
    assert (grid.lons[0], grid.lats[0], grid.for_prior.shape) == (-17.95, 38.35, (768, 768))


def test_a_grid_is_fixed(tmp_path):
    first = Home.open(tmp_path, SMALL)
    assert Home.open(tmp_path) == Home.open(tmp_path, SMALL) == first
    with pytest.raises(HomeError, match="a grid is fixed"):
        Home.open(tmp_path, MOROCCO)


def test_a_newer_home_is_refused(tmp_path):
    record = Home.open(tmp_path).record.model_dump()
    (tmp_path / "home.json").write_text(json.dumps(record | {"format": FORMAT + 1}))
    with pytest.raises(HomeError, match="newer no2fill"):
        Home.open(tmp_path)


def test_variables_override_the_file_as_windows_saves_it(tmp_path, monkeypatch):
    content = 'quantity = "total"\r\nlook_back_days = 5\r\n'
    (tmp_path / "no2fill.toml").write_bytes(content.encode("utf-8-sig"))
    monkeypatch.setenv("NO2FILL_LOOK_BACK_DAYS", "7")
    monkeypatch.setenv("NO2FILL_DATABASE_URL", "")
    settings = load_settings(tmp_path)
    assert (settings.quantity, settings.look_back_days, settings.database_url) == ("total", 7, None)


def test_the_template_holds_the_defaults(tmp_path):
    lines = template().splitlines()[1:]
    (tmp_path / "no2fill.toml").write_text("\n".join(line.removeprefix("# ") for line in lines))
    assert load_settings(tmp_path) == Settings()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('eumetsat_secrte = "hunter2"', "eumetsat_secrte"),
        ("max_cloud_fraction = 50", "max_cloud_fraction"),
        ("eumetsat_secret = hunter2", "not TOML"),
        ('_env_file = "hunter2"', "_env_file"),
    ],
)
def test_a_bad_setting_is_named_and_its_value_is_not(tmp_path, content, message):
    (tmp_path / "no2fill.toml").write_text(content)
    with pytest.raises(SettingsError, match=message) as caught:
        load_settings(tmp_path)
    assert "hunter2" not in str(caught.value)


def test_a_misspelt_variable_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("NO2FILL_DATABSE_URL", "postgresql://x")
    with pytest.raises(SettingsError, match="is NO2FILL_DATABASE_URL meant"):
        load_settings(tmp_path)


@pytest.mark.parametrize("text", ["Metop-A,Metop-C", "Metop-A, Metop-C", '["Metop-A", "Metop-C"]'])
def test_a_list_in_a_variable(tmp_path, monkeypatch, text):
    monkeypatch.setenv("NO2FILL_SATELLITES", text)
    assert Home.open(tmp_path).settings.satellites == ("Metop-A", "Metop-C")


def test_settings_are_still_read_under_their_first_names(tmp_path, monkeypatch):
    (tmp_path / "no2fill.toml").write_text("eumetsat_attempts = 7\nfetch_deadline_seconds = 5")
    monkeypatch.setenv("NO2FILL_EUMETSAT_DEADLINE_SECONDS", "9")
    settings = load_settings(tmp_path)
    assert (settings.fetch_attempts, settings.fetch_deadline_seconds) == (7, 9)
