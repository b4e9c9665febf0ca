"""Whatever a file holds, it is refused with a cause, or it is kept and regrids to sane values."""

import shutil
from contextlib import suppress
from dataclasses import replace

import h5py
import netCDF4
import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

from pipeline import accept
from pipeline.core import units
from pipeline.core.errors import BadInputError, SettingsError
from pipeline.core.settings import Settings, load_settings
from pipeline.home.folder import Home
from pipeline.home.inputs import Options
from pipeline.read import dating
from pipeline.read.instruments import of_home
from pipeline.read.shapes import ZoneOptions, read_zones
from pipeline.regrid.merge import regrid_days
from tests.support.files import (
    DAY,
    SMALL,
    dataset,
    geotiff,
    granules,
    level2,
    orbit_parts,
    zone_file,
)
from tests.support.simulated import field

FILES_PER_ROUND = 40
TINY = SMALL.model_copy(update={"rows": 8, "columns": 8})
ABSURD = (np.nan, np.inf, -np.inf, 0, -1, 90, -90, 180, 360, 1e-40, 1e10, -1e19, 3e38)
ODD_ATTRIBUTES = ("", "?", "9" * 40, "days since 0", -1, 0, 1e300, np.nan, [1, 2, 3])


def damaged(source, target, chance):
    content = bytearray(source.read_bytes())
    for _ in range(chance.choice([1, 2, 8, 32])):
        # Half of them near the start, where most of the structure is.
        at = chance.randrange(chance.choice([len(content), min(len(content), 4000)]))
        content[at] = chance.choice([0, 255, chance.randrange(256), content[at] ^ 1])
    target.write_bytes(content[: chance.choice([None] * 7 + [chance.randrange(len(content))])])


def with_absurd_datasets(source, target, chance):
    shutil.copyfile(source, target)
    with h5py.File(target, "r+") as file:
        names = []
        file.visit(names.append)
        for name in chance.sample([x for x in names if isinstance(file[x], h5py.Dataset)], 3):
            values = file[name][()]
            if values.dtype.kind == "f" and chance.random() < 0.8:
                values.reshape(-1)[:: chance.choice([1, 2, 50])] = chance.choice(ABSURD)
            else:
                values = chance.choice([values[1:], values[:0], values[None], values[::-1], 7])
            del file[name]
            file[name] = values
        header = file.get("META_DATA", file).attrs
        header[chance.choice(["Revision", *header])] = chance.choice(ODD_ATTRIBUTES)


def with_absurd_variables(source, target, chance):
    shutil.copyfile(source, target)
    keys = ("units", "scale_factor", "add_offset", "valid_range", "missing_value", "calendar")
    with netCDF4.Dataset(target, "r+") as file:
        variable = file[chance.choice(["no2", "no2", "lat", "lon", "time"])]
        if variable.name != "time" and chance.random() < 0.5:
            variable[..., :: chance.choice([1, 5])] = chance.choice(ABSURD)
        else:
            key = chance.choice([*keys, "bounds", "grid_mapping", "coordinates"])
            variable.setncattr(key, chance.choice(ODD_ATTRIBUTES))


def granule(folder):
    return granules(folder)[1]


def orbit(folder):
    part = orbit_parts()[0]
    return level2(folder, replace(part, scanlines=part.scanlines[:6]))


def netcdf4(folder, kind="NETCDF4"):
    dataset([field(0, TINY.shape)], grid=TINY).to_netcdf(folder / "a.nc", format=kind)
    return folder / "a.nc"


def netcdf3(folder):
    return netcdf4(folder, "NETCDF3_CLASSIC")


def tiff(folder):
    tags = {"units": "molecules/cm2", "instrument": "OMI"}
    return geotiff(folder / "a.tif", field(0, TINY.shape), TINY, tags, compress="deflate")


@pytest.mark.parametrize(
    ("make", "spoil"),
    [
        *((make, damaged) for make in (granule, orbit, netcdf4, netcdf3, tiff)),
        (granule, with_absurd_datasets),
        (orbit, with_absurd_datasets),
        (netcdf4, with_absurd_variables),
    ],
)
def test_inputs(tmp_path, rounds, monkeypatch, make, spoil):
    home, paths = Home.open(tmp_path / "home", SMALL), [make(tmp_path)]
    paths[0] = paths[0].rename(tmp_path / f"{DAY}{paths[0].suffix}")
    for chance in rounds:
        for _ in range(FILES_PER_ROUND):
            paths.append(tmp_path / f"{len(paths)} {paths[0].name}")
            spoil(paths[0], paths[-1], chance)
    monkeypatch.setattr(accept, "BASE_SECONDS", 10)
    outcomes = [
        x
        for each in accept.accept_files(home, accept.NewFiles(paths, Options(), []), print)
        for x in each
    ]
    assert outcomes[0].state == "new"
    assert len(outcomes) == len(paths)
    reasons = [each.reason for each in outcomes if each.state == "refused"]
    assert reasons
    assert all(reasons)
    for entry in filter(None, (each.new_entry for each in outcomes)):
        assert 0 <= entry.input.revision < 2**63
        inputs = {day: [entry.input] for day in entry.days}
        for _, cells, _ in regrid_days(home, inputs, of_home(home)):
            assert not (abs(cells.no2) > 1.01 * units.HIGHEST_MOLECULES_CM2).any()
            assert not (cells.sigma < -1e9).any()
            assert np.isfinite(cells.weight).all()


@pytest.mark.parametrize("suffix", [".geojson", ".gpkg", ".shp"])
def test_zone_files(tmp_path, rounds, suffix):
    source = zone_file(tmp_path / f"a{suffix}", {"Fès": shapely.box(-7, 32, -6.9, 32.1)})
    whole, refusals = shutil.copyfile(source, tmp_path / "whole"), 0
    for chance in rounds:
        for _ in range(FILES_PER_ROUND):
            damaged(whole, source, chance)
            try:
                shapes = shapely.from_wkb(list(read_zones(source, ZoneOptions()).values()))
                assert (abs(shapely.get_coordinates(shapes)) <= (360, 90)).all()
            except BadInputError:
                refusals += 1
    assert refusals


@given(st.text() | st.from_regex(r"(1e|10\^)?-?\d{0,3} ?(mol|molec|DU)[/ ]c?m-?2", fullmatch=True))
def test_units_and_names(words):
    assert (factor := units.factor(words)) is None or 0 < factor < np.inf
    assert all(str(day.year) in words for day in dating.days_in_name(words) if words.isascii())


@given(
    st.sampled_from(list(Settings.model_fields)),
    st.sampled_from(["nan", "inf", "-1", "1e400", "[]", "{}", '""', "true", "1979-05-27", "'\\'"]),
)
def test_settings(tmp_path_factory, name, value):
    (folder := tmp_path_factory.mktemp("home")).joinpath("no2fill.toml").write_text(
        f"{name}={value}"
    )
    with suppress(SettingsError):
        assert str(getattr(load_settings(folder), name)) not in (
            ("nan",) if name == "stale_days" else ("nan", "inf")
        )
