import shutil

import h5py
import numpy as np
import pytest

from pipeline.core.settings import Screening
from pipeline.read.gome2 import examine
from tests.support.files import edited, granules, uniform


@pytest.fixture(scope="module")
def granule(tmp_path_factory):
    return granules(tmp_path_factory.mktemp("granules"))[0]


def failed(path, **screening):
    return [each.topic for each in examine(path, Screening(**screening)) if each.state == "FAIL"]


def test_sound_granules_pass(shared, granule):
    assert failed(granule) == failed(granule, quantity="total") == []
    found = {path.name: failed(path) for path in (shared / "gome2/granules").rglob("*.HDF5")}
    assert found
    assert found == {name: [] for name in found}


def scaled(factor):
    return lambda values: np.where(values == -1, values, values * factor)


def a_day_later(time):
    time["Day"] += 1
    return time


@pytest.mark.parametrize(
    ("topic", "changes"),
    [
        ("format", {"header": {"ProductFormatVersion": "4.0"}}),
        ("satellite", {"header": {"SatelliteID": "M02"}}),
        ("time", {"Time": a_day_later}),
        ("corners", {"LatitudeA": lambda x: np.where(np.arange(len(x)) % 5, x, 99)}),
        ("footprints", {f"Longitude{x}": lambda x: ((x + 180) % 360 - 180) / 10 for x in "ABCD"}),
        ("back scan", {"IndexInScan": np.zeros_like}),
        ("cloud fraction", {"CloudFraction": scaled(100)}),
        ("quality flags", {"QualityFlags": lambda x: x | 16}),
        ("values", {"NO2Tropo": scaled(1 / 6e19)}),
        ("values", {"NO2Tropo": scaled(200)}),
        ("fill value", {"NO2Tropo": lambda x: np.where(np.arange(len(x)) % 5, x, -999)}),
        ("errors", {"NO2Tropo_Error": lambda x: np.full_like(x, 40)}),
    ],
)
def test_each_broken_assumption_is_named(granule, tmp_path, topic, changes):
    assert failed(edited(granule, tmp_path / granule.name, **changes)) == [topic]


def test_a_cloudy_granule_is_no_failure(granule, tmp_path):
    found = examine(uniform(granule, tmp_path / "renamed.h5", -1, cloud=1), Screening())
    states = {each.topic: each.state for each in found}
    assert (states["values"], states["time"]) == ("note", "note")
    assert "FAIL" not in states.values()


def test_the_real_twilight_granule_has_a_sound_geometry(shared, tmp_path):
    """It has ozone and SO2 but no NO2, so one of its fit windows is renamed and given a column."""
    real = next((shared / "gome2/real").glob("*.HDF5"))
    with h5py.File(path := shutil.copyfile(real, tmp_path / real.name), "r+") as file:
        file["META_DATA"].attrs["ProductFormatVersion"] = np.array(["2.0"], "S")
        file["META_DATA/MainSpecies"][0] = b"NO2"
        file["CLOUD_PROPERTIES/CloudFraction"] = file["DETAILED_RESULTS/CloudFraction"]
        file["TOTAL_COLUMNS/NO2Tropo"] = np.linspace(1e15, 2e15, len(file["GEOLOCATION/Time"]))
    found = {each.topic: each.state for each in examine(path, Screening())}
    assert [found[x] for x in ("corners", "footprints", "back scan")] == ["ok", "ok", "note"]
