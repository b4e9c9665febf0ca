import csv
import json
from io import StringIO

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from pyproj import Geod, Transformer

from pipeline.core.errors import BadInputError
from pipeline.read.shapes import MOST_ZONES, ZoneOptions, read_zones
from tests.support.service import command

TOWNS = [("Fès", -5.0, 34.03), ("الرباط", -6.83, 34.01), ("Salé, ville; nord", -6.8, 34.05)]
CLEAN = 'name,lon,lat\nFès,-5.0,34.03\nالرباط,-6.83,34.01\n"Salé, ville; nord",-6.8,34.05\n'


def read(folder, content, name="towns.csv", **options):
    (path := folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return read_zones(path, ZoneOptions(**{"radius_km": 15} | options))


@pytest.mark.parametrize(("lon", "lat"), [(-5, 34), (179.99, -17), (20, 78)])
def test_a_circle_has_its_radius_on_the_ground(tmp_path, lon, lat):
    circle = shapely.from_wkb(read(tmp_path, f"name,lon,lat\nA,{lon},{lat}")["A"])
    x, y = shapely.get_coordinates(circle).T
    _, _, metres = Geod(ellps="WGS84").inv(x, y, np.full_like(x, lon), np.full_like(y, lat))
    np.testing.assert_allclose(metres, 15_000)
    assert circle.is_valid
    assert np.ptp(x) < 2


@given(
    st.sampled_from([";", ",", "\t"]),
    st.sampled_from([".", ","]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from(
        [
            ("NOM", "LONGITUDE", "LATITUDE"),
            (" Ville ", "Long. (°E)", "Latitude (degrés)"),
            ("Nom de la ville", "X", "Y"),
            ("Libellé", "lng", "lat"),
            ("Station", "Longitude_GPS", "Latitude\n(degrés décimaux)"),
        ]
    ),
    st.permutations(range(3)),
    st.sampled_from(
        [
            [],
            [["Villes du Maroc, 2019; latitude et longitude"], []],
            [["sep=;"]],
            [["Villes (nom, latitude, longitude)"], ["2019"]],
        ]
    ),
    st.booleans(),
)
def test_any_way_of_saving_gives_the_same_zones(
    tmp_path_factory, separator, mark, encoding, ending, header, order, title, has_empty_rows
):
    folder, text = tmp_path_factory.mktemp("towns"), StringIO()
    writer = csv.writer(text, delimiter=separator, lineterminator=ending)
    writer.writerows(title)
    for row in [header, *((name, *(str(x).replace(".", mark) for x in at)) for name, *at in TOWNS)]:
        writer.writerow([row[each] for each in order] + [""] * has_empty_rows)
        writer.writerows([[], ["", "", ""]] * has_empty_rows)
    assert read(folder, text.getvalue().encode(encoding)) == read(folder, CLEAN)


def test_points_in_geojson_give_the_same_zones(tmp_path):
    features = [
        {
            "type": "Feature",
            "properties": {"name": x},
            "geometry": shapely.Point(at).__geo_interface__,
        }
        for x, *at in TOWNS
    ]
    content = json.dumps({"type": "FeatureCollection", "features": features})
    assert read(tmp_path, content, "towns.geojson") == read(tmp_path, CLEAN)


def test_options_name_the_encoding_the_fields_and_the_crs(tmp_path):
    x, y = Transformer.from_crs(4326, 26191, always_xy=True).transform(-5, 34.03)
    content = f"Région;Chef-lieu;X;Y\nFès-Meknès;Fès;{x};{y}".encode("cp1252")
    options = {"encoding": "cp1252", "name_fields": ["chef-lieu", "REGION"], "crs": "EPSG:26191"}
    circle = shapely.from_wkb(read(tmp_path, content, **options)["Fès, Fès-Meknès"])
    assert circle.centroid.coords[0] == pytest.approx((-5, 34.03), abs=1e-3)


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        (CLEAN, {"radius_km": None}, "'Fès' is a point; pass --radius-km"),
        (CLEAN, {"encoding": "klingon"}, "encoding 'klingon' is unknown"),
        (CLEAN, {"name_fields": ["ville"]}, "no field 'ville'"),
        ("nom;lon;lat\nFès;-5;34".encode("cp1252"), {}, "pass --encoding"),
        ("Fès,-5,34", {}, "names a longitude and a latitude"),
        ("", {}, "names a longitude and a latitude"),
        ("name,Longitude (°W),lat\nFès,5,34", {}, "names a longitude and a latitude"),
        ("name,lon,lat", {}, "1 to 10000 rows"),
        ("name,lon,lat\n" + "A,1,2\n" * (MOST_ZONES + 1), {}, "1 to 10000 rows"),
        ("name,lon,lat\nFès,-5,0,34,03", {}, "line 2 has more fields"),
        ("title\nname,lon,lat\n\nFès,5°00' W,34", {}, "line 4 has .* as its lon"),
        ("name,lat,lon,pop,note\nRabat,34,02,-6,84", {}, "line 2 may have decimal commas"),
        (",lon,lat,population\nRabat,-6.8,34,577827", {}, "pass --name-field"),
        ("nom;lon;lat\nFès;-5;34\nSource : HCP;;", {}, "line 3 has no coordinates"),
        ("name,lon,lat\nA,-5,34\nname,lon,lat\nB,-6,34", {}, "line 3 has 'lon' as its lon"),
        ("name,lon,lat\nFès,-5", {}, "line 2 has '' as its lat"),
        ("name,lon,lat\nFès,nan,34", {}, "'nan' as its lon"),
        ("name,lon,lat\n,-5,34", {}, "line 2 has no name"),
        ("name,lon,lat\nFès,-5,134", {}, "coordinates cannot be in"),
        ("name,lon,lat\nFès,-5,89.9", {}, "would reach a pole"),
        ("name,lon,lat,latitude\nFès,-5,34,35", {}, "both 'lat' and 'latitude'"),
        ("code,label,lon,lat\n1,Fès,-5,34", {}, "pass --name-field"),
        ("name,lon,lat\nA,-5,34\nA,-6,34", {}, "several features are named 'A'"),
        ('lon,lat,name\n-5,34,"A\n-6,34,B', {}, "check its quotes"),
    ],
    ids=lambda each: str(each)[:30],
)
def test_a_refusal_names_the_cause(tmp_path, content, options, cause):
    with pytest.raises(BadInputError, match=cause):
        read(tmp_path, content, **options)


def test_loading_and_listing_say_which_zones_are_mostly_off_the_grid(home, tmp_path):
    assert "no zone yet" in command(home.path, "zones", "list").stdout
    (path := tmp_path / "towns.csv").write_text("name,lon,lat\nInside,-8,33\nRim,-8,36.05")
    loaded = command(home.path, "zones", "load", path, "--radius-km", 15).stdout.splitlines()
    assert loaded[1:] == ["Rim is mostly off the grid: its means are of the 27% on it."]
    _, *listed = command(home.path, "zones", "list").stdout.splitlines()
    assert [each.split() for each in listed] == [
        ["Inside", "100%", "707", "towns.csv"],
        ["Rim", "27%", "191", "towns.csv"],
    ]
