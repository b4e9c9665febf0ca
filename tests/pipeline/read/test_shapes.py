import json
import shutil
import unicodedata

import pytest
import shapely

from pipeline.core.errors import BadInputError
from pipeline.read.shapes import ZoneOptions, read_zones
from tests.support.files import zone_file

ZONES = {"Béni Mellal": shapely.box(-7, 32, -6, 33), "مراكش": shapely.box(-8.5, 31, -7.5, 32)}
BOX = ZONES["مراكش"]


def write(path, zones=ZONES, *arguments, **options):
    return zone_file(path, zones, *arguments, **options)


def read(path, **options):
    return {x: shapely.from_wkb(y) for x, y in read_zones(path, ZoneOptions(**options)).items()}


def assert_same(found, expected=ZONES):
    assert list(found) == list(expected)
    assert all(found[name].hausdorff_distance(shape) < 1e-5 for name, shape in expected.items())


@pytest.mark.parametrize("crs", ["EPSG:4326", "EPSG:26191", "EPSG:3857", "EPSG:4261"])
@pytest.mark.parametrize("name", ["a.geojson", "régions 2.gpkg", "a.shp"])
def test_each_format_in_each_crs(tmp_path, name, crs):
    assert_same(read(write(tmp_path / name, crs=crs)))


def test_geojson_as_windows_and_macos_save_it(tmp_path):
    content = json.loads(write(tmp_path / "a.geojson").read_text())
    saved = unicodedata.normalize("NFD", json.dumps(content, indent=1, ensure_ascii=False))
    (tmp_path / "B.JSON").write_text(saved, "utf-8-sig", newline="\r\n")
    assert_same(read(tmp_path / "B.JSON"))


def test_geojson_in_a_windows_code_page_is_refused(tmp_path):
    path = write(tmp_path / "a.geojson", {"Fès": BOX})
    path.write_text(path.read_text(), "cp1252")
    with pytest.raises(BadInputError, match="save it as UTF-8"):
        read(path)


def test_a_zipped_shapefile_in_a_folder(tmp_path):
    (tmp_path / "in/side").mkdir(parents=True)
    write(tmp_path / "in/side/a.shp", encoding="cp1256")
    shutil.make_archive(tmp_path / "a", "zip", tmp_path / "in")
    assert_same(read(tmp_path / "a.zip"))


def test_a_shapefile_with_no_code_page_is_utf_8_or_says_what_to_pass(tmp_path):
    for encoding in ("UTF-8", "cp1256"):
        write(tmp_path / f"{encoding}.shp", encoding=encoding).with_suffix(".cpg").unlink()
    assert_same(read(tmp_path / "UTF-8.shp"))
    with pytest.raises(BadInputError, match="--encoding"):
        read(tmp_path / "cp1256.shp")
    assert_same(read(tmp_path / "cp1256.shp", encoding="cp1256"))


@pytest.mark.parametrize(("named", "code_page"), [("a.dbf", None), ("a.shp", "System")])
def test_no_unknown_code_page_is_taken_for_latin_1(tmp_path, named, code_page):
    mark = write(tmp_path / "a.shp", encoding="cp1256").with_suffix(".cpg")
    mark.write_text(code_page) if code_page else mark.unlink()
    with pytest.raises(BadInputError, match="--encoding"):
        read(tmp_path / named)
    assert_same(read(tmp_path / named, encoding="cp1256"))


def test_fields_are_joined_and_missing_ones_named(tmp_path):
    path = write(tmp_path / "a.shp", {"Fès": BOX}, fields=("A", "B"))
    assert list(read(path, name_fields=["B", "A"])) == ["Fès, Fès"]
    with pytest.raises(BadInputError, match="no field 'a'"):
        read(path, name_fields=["a"])
    path.with_suffix(".shx").unlink()
    with pytest.raises(BadInputError, match=".shx file is missing"):
        read(path)


def test_a_missing_crs_is_not_guessed(tmp_path):
    (path := write(tmp_path / "a.shp", crs="EPSG:26191")).with_suffix(".prj").unlink()
    for options, problem in (({}, "states no CRS"), ({"crs": "EPSG:4326"}, "cannot be in WGS 84")):
        with pytest.raises(BadInputError, match=problem):
            read(path, **options)
    assert_same(read(path, crs="EPSG:26191"))


def test_what_is_ambiguous_names_its_option(tmp_path):
    write(tmp_path / "layers.gpkg", layer="a")
    write(tmp_path / "layers.gpkg", layer="b")
    write(tmp_path / "fields.gpkg", fields=("NOM_FR", "NOM_AR"))
    for name, option, value in (("layers", "layer", "b"), ("fields", "name_fields", ["NOM_AR"])):
        with pytest.raises(BadInputError, match=f"pass --{option[:4]}.*{value[0]}"):
            read(tmp_path / f"{name}.gpkg")
        assert_same(read(tmp_path / f"{name}.gpkg", **{option: value}))
    write(tmp_path / "twice.gpkg", [("a", shape) for shape in ZONES.values()])
    with pytest.raises(BadInputError, match="--merge"):
        read(tmp_path / "twice.gpkg")
    assert read(tmp_path / "twice.gpkg", merge=True)["a"].area == pytest.approx(2)


@pytest.mark.parametrize(
    ("zones", "problem"),
    [
        ({"a": shapely.Point(-7, 33)}, "'a' is a point; pass --radius-km"),
        ({"a": shapely.LineString([(-7, 33), (-6, 33)])}, "feature 1, 'a', is not a polygon"),
        ({"a": BOX, "b": None}, "feature 2, 'b', is not a polygon"),
        ({"a": BOX, " ": BOX}, "feature 2 has no name"),
        ({"a": BOX, None: BOX}, "feature 2 has no name"),
    ],
)
def test_a_bad_feature_is_named(tmp_path, zones, problem):
    with pytest.raises(BadInputError, match=problem):
        read(write(tmp_path / "a.geojson", zones))


@pytest.mark.parametrize("name", ["a.geojson", "a.gpkg", "a.shp"])
@pytest.mark.parametrize("share", [0, 0.3, 0.8])
def test_a_cut_file_is_refused(tmp_path, name, share):
    content = (path := write(tmp_path / name)).read_bytes()
    path.write_bytes(content[: int(share * len(content))])
    with pytest.raises(BadInputError):
        read(path)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda x: x.pop("type"), "only 1 of its 2 features"),
        (lambda x: x.update(type="feature "), "only 1 of its 2 features"),
        (
            lambda x: x["geometry"]["coordinates"].append([[-8, 31.2], ["a", 1], [-8, 31.3]]),
            "feature 2",
        ),
        (
            lambda x: x.update(
                geometry={
                    "type": "MultiPolygon",
                    "coordinates": [x["geometry"]["coordinates"], [[1, 2]]],
                }
            ),
            "feature 2",
        ),
    ],
)
def test_nothing_that_gdal_skips_is_dropped(tmp_path, spoil, message):
    content = json.loads(write(path := tmp_path / "a.geojson").read_text())
    spoil(content["features"][1])
    path.write_text(json.dumps(content))
    with pytest.raises(BadInputError, match=message):
        read(path)
