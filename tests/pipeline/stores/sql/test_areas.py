import json

import numpy as np
import pytest
import shapely
from exactextract import exact_extract
from exactextract.raster import NumPyRasterSource
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pyproj import Geod, Transformer
from sqlalchemy import text
from sqlalchemy.exc import DBAPIError

from models.interface import Maps
from pipeline.core.errors import ServerError
from pipeline.core.grid import MOROCCO, Grid
from pipeline.publish import zones
from pipeline.read.shapes import ZoneOptions, read_zones
from pipeline.sync import open_stores
from tests.support.files import DAY, SMALL, day
from tests.support.publishing import put, varied
from tests.support.service import rows

MAPS = varied()


@pytest.fixture
def area(stores):
    put(stores, DAY, MAPS)
    return lambda *arguments, **options: in_area(stores, *arguments, **options)


def in_area(stores, shape, observed_only=False):
    query = text("select * from no2.in_area(cast(:shape as geometry), :day, :day, :only)")
    with stores.engine.connect() as connection:
        return connection.execute(
            query, {"shape": str(shape), "day": DAY, "only": observed_only}
        ).one()


def exact_mean(values, shape, grid=SMALL):
    raster = NumPyRasterSource(values.astype(float), grid.west, grid.south, grid.east, grid.north)
    feature = {"type": "Feature", "geometry": shapely.geometry.mapping(shape), "properties": {}}
    (result,) = exact_extract(raster, [feature], "m=mean(coverage_weight=area_spherical_m2)")
    return result["properties"]["m"]


def test_the_regions_agree_with_exactextract(shared, new_home):
    path, maps = shared / "morocco/regions.geojson", varied(3, MOROCCO.shape)
    features = json.loads(path.read_text())["features"]
    with open_stores(new_home(MOROCCO).path) as stores:
        zones.add(stores.engine, stores.home, read_zones(path, ZoneOptions()), replace=False)
        put(stores, DAY, maps)
    query = "select name, no2, observed_share, observed_no2, share_on_grid from no2.zone_days"
    found = {name: rest for name, *rest in rows(stores.home, query)}
    assert len(found) == 12
    for feature in features:
        shape = shapely.geometry.shape(feature["geometry"])
        layers = maps.no2, maps.observed, np.where(maps.observed, maps.no2, np.nan)
        expected = [*(exact_mean(each, shape, MOROCCO) for each in layers), 1]
        # exactextract's areas are of a sphere, and ours of the ellipsoid.
        assert found[feature["properties"]["shapeName"]] == pytest.approx(expected, rel=5e-4)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.integers(0, 10**6), st.floats(-3, 0.7))
def test_any_polygon_agrees_with_exactextract(area, seed, log_size):
    random = np.random.default_rng(seed)
    middle = random.uniform((-11.9, 29.1), (-3.1, 35.9))
    outline = shapely.MultiPoint(middle + 10**log_size * random.uniform(-1, 1, (12, 2)))
    shape = outline.convex_hull.union(shapely.Point(middle).buffer(10**log_size / 2))
    shape = shape.difference(shapely.Point(middle).buffer(10**log_size / 4))
    assert area(shape).no2 == pytest.approx(exact_mean(MAPS.no2, shape), abs=3e11)


def test_a_town_inside_a_cell_and_the_cell_itself_get_its_values(area):
    for shape in (shapely.Point(-5.55, 29.55).buffer(1e-3), shapely.box(-5.6, 29.5, -5.5, 29.6)):
        found = area(shape)
        assert found.no2 == pytest.approx(MAPS.no2[64, 64], rel=1e-6)
        assert found.sigma == pytest.approx(MAPS.sigma[64, 64], rel=0.02)
        assert (found.observed_share, found.share_on_grid) == (MAPS.observed[64, 64], 1)


def test_observed_only_leaves_out_filled_cells(area):
    shape, (row, column) = shapely.box(-10, 30, -4, 35), np.argwhere(~MAPS.observed)[0]
    expected = exact_mean(np.where(MAPS.observed, MAPS.no2, np.nan), shape)
    assert area(shape, observed_only=True).no2 == pytest.approx(expected, rel=2e-4)
    filled = area(shapely.Point(SMALL.lons[column], SMALL.lats[row]).buffer(0.01), True)
    assert (filled.no2, filled.sigma, filled.observed_share) == (None, None, 0)


def test_an_area_partly_off_the_grid_says_how_much(area):
    whole, inside = shapely.box(-13, 27, -10, 31), shapely.box(-12, 29, -10, 31)
    km2 = [
        Geod(ellps="WGS84").geometry_area_perimeter(x.segmentize(0.01))[0] for x in (inside, whole)
    ]
    assert area(whole).share_on_grid == pytest.approx(km2[0] / km2[1], abs=1e-4)
    assert area(whole).no2 == area(inside).no2
    assert area(shapely.box(-180, -90, 180, 90)).no2 == area(shapely.box(-12, 29, -3, 36)).no2


def test_the_way_that_a_shape_is_written_does_not_matter(area):
    box = shapely.box(-9.03, 31.02, -6.01, 34.04)
    lambert = Transformer.from_crs(4326, 26191, always_xy=True).transform
    halves = [shapely.box(-9.03, 31.02, -7, 34.04), shapely.box(-8, 31.02, -6.01, 34.04)]
    for written in (
        f"SRID=26191;{shapely.transform(box.segmentize(0.05), lambert, interleaved=False)}",
        f"SRID=4326;{box.reverse()}",
        shapely.affinity.translate(box, 360),
        shapely.force_3d(box, 5),
        shapely.MultiPolygon(halves),
        shapely.GeometryCollection([*halves, shapely.Point(0, 0)]),
    ):
        assert area(written)[1:] == pytest.approx(area(box)[1:], rel=1e-4), written


def test_an_area_on_a_grid_across_180(new_home):
    grid = Grid(**SMALL.model_dump() | {"west": 175})
    with open_stores(new_home(grid).path) as stores:
        put(stores, DAY, MAPS)
        parts = shapely.MultiPolygon(
            [shapely.box(178, 30, 180, 33), shapely.box(-180, 30, -179, 33)]
        )
        expected = exact_mean(MAPS.no2, shapely.box(178, 30, 181, 33), grid)
        assert in_area(stores, shapely.box(178, 30, 190, 33)).share_on_grid == 0.5
        assert in_area(stores, parts).share_on_grid == 1
        assert in_area(stores, parts).no2 == pytest.approx(expected, rel=2e-4)


@pytest.mark.parametrize(
    ("shape", "problem"),
    [
        (f"'{shapely.box(33, -8, 34, -7)}'", "(?s)off the grid.*Longitude comes first"),
        (f"'{shapely.box(-13, 30, -12, 31)}'", "off the grid"),
        (f"'{shapely.box(3e5, 3e5, 4e5, 4e5)}'", "not degrees"),
        ("'POINT (-7 33)'", "(?s)has no area.*at_point"),
        ("'POLYGON EMPTY'", "has no area"),
        ("null", "is NULL"),
    ],
)
@pytest.mark.parametrize("function", ["in_area", "area_mean"])
def test_a_shape_that_cannot_be_meant_is_an_error(home, function, shape, problem):
    with pytest.raises(ServerError, match=problem):
        rows(home, f"select * from no2.{function}({shape}, :day, :day)", day=DAY)


def test_missing_days_and_missing_sigma_stay_visible(stores, area):
    """A day of the first release has no best estimate, and so no estimate of its noise."""
    unstated = np.where(MAPS.observed, np.nan, MAPS.sigma)
    put(stores, day(2), Maps(MAPS.no2, unstated, MAPS.observed, *[MAPS.no2 * np.nan] * 2))
    query = "select * from no2.in_area(st_makeenvelope(-9, 31, -6, 34), :day, :day + 2)"
    first, missing, last = rows(stores.home, query, day=DAY)
    assert missing == (day(1), None, None, None, 1, None)
    assert (last[1], last[2]) == (first[1], None)
    assert first[2] > 0


@pytest.mark.parametrize(
    "wrapped",
    [
        "POLYGON((178 30, -179 30, -179 33, 178 33, 178 30), "
        "(-179.5 31, 179 31, 179 32, -179.5 32, -179.5 31))",
        "POLYGON((-179 30, -179 33, -180 33, 180 33, 178 33, 178 30, 180 30, -180 30, -179 30), "
        "(179 31, 179 32, -179.5 32, -179.5 31, 179 31))",
    ],
)
def test_a_shape_that_wraps_at_180_is_taken_the_short_way(new_home, area, wrapped):
    grid = Grid(**SMALL.model_dump() | {"west": 175})
    with open_stores(new_home(grid).path) as stores:
        put(stores, DAY, MAPS)
        expected = shapely.box(178, 30, 181, 33) - shapely.box(179, 31, 180.5, 32)
        found = in_area(stores, wrapped)
    assert found.no2 == pytest.approx(exact_mean(MAPS.no2, expected, grid), rel=1e-4)
    assert found.share_on_grid == 1
    with pytest.raises(DBAPIError, match="short way round, .*off the grid"):
        area(wrapped)


def test_a_shape_that_wraps_at_360_and_one_that_is_unclear(area):
    assert area(shapely.box(353, 30, 2, 33))[:3] == area(shapely.box(-7, 30, 2, 33))[:3]
    with pytest.raises(DBAPIError, match="either way round"):
        area(shapely.box(-100, 30, 100, 33))


@pytest.mark.parametrize("srid", [4326, 26191])
def test_curved_shapes(stores, area, srid):
    x, y, r = (-7, 32, 1) if srid == 4326 else (300_000, 200_000, 90_000)
    circle = f"CURVEPOLYGON(CIRCULARSTRING({x - r} {y}, {x + r} {y}, {x - r} {y}))"
    expected = area(f"SRID={srid};{shapely.Point(x, y).buffer(r, 200)}").no2
    for curved in (circle, f"MULTISURFACE({circle})"):
        assert area(f"SRID={srid};{curved}").no2 == pytest.approx(expected, rel=1e-4)
    square = "((-8 31, -6 31, -6 33, -8 33, -8 31))"
    assert area(f"MULTISURFACE({square})") == area(f"POLYGON{square}")
