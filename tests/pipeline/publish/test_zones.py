import pytest
import shapely

from pipeline.core.errors import BadInputError, HomeError
from pipeline.executor import Executor
from pipeline.home.zone_file import read_zone_file
from pipeline.publish import zones
from pipeline.read.shapes import ZoneOptions, read_zones
from pipeline.sync import open_stores, synchronise
from tests.support.files import DAY, day, zone_file
from tests.support.publishing import put, varied
from tests.support.service import rows

ODD = "x'); drop table no2.maps; -- :a %s \"{,}\\"
ZONES = {"مراكش": shapely.box(-8.5, 31, -7.5, 32).wkb, ODD: shapely.box(-13, 29.2, -5, 30).wkb}
FAR = {"Far": shapely.box(33, -8, 34, -7).wkb}


def add(stores, shapes, replace=False):
    return zones.add(stores.engine, stores.home, shapes, replace)


def assert_current(home, count):
    columns = "name, day, no2, sigma, observed_share, a.share_on_grid, provisional"
    period = "(select min(day) from no2.days), (select max(day) from no2.days)"
    live = rows(
        home, f"select {columns} from no2.zones, no2.in_area(geom, {period}) a order by 1, 2"
    )
    assert rows(home, f"select {columns} from no2.zone_days a order by 1, 2") == live
    assert len(live) == count
    means = f"select name, m.* from no2.zones, no2.area_mean(geom, {period}) m order by 1"
    assert rows(home, f"select * from no2.zone_means({period})") == rows(home, means)


def test_zone_days_follows_the_maps_and_the_zones(stores):
    put(stores, DAY, varied(0))
    add(stores, ZONES)
    assert_current(stores.home, 2)
    put(stores, day(2), varied(1))
    put(stores, DAY, varied(2))
    assert_current(stores.home, 6)
    add(stores, {ODD: ZONES["مراكش"]}, replace=True)
    assert_current(stores.home, 6)
    assert rows(stores.home, "select count(distinct no2) from no2.zone_days") == [(2,)]
    zones.remove(stores.engine, stores.home, [ODD])
    assert_current(stores.home, 3)


def test_a_zone_is_not_reshaped_or_removed_by_mistake(stores):
    add(stores, ZONES)
    add(stores, ZONES)
    before = rows(stores.home, "select * from no2.zones order by 1")
    with pytest.raises(BadInputError, match="--replace"):
        add(stores, {"New": ZONES[ODD], "مراكش": ZONES[ODD]})
    with pytest.raises(BadInputError, match="longitude comes first"):
        add(stores, FAR)
    with pytest.raises(HomeError, match="no zone named 'Far'"):
        zones.remove(stores.engine, stores.home, [ODD, "Far"])
    assert add(stores, {"مراكش": FAR["Far"], ODD: ZONES[ODD]}, replace=True) == ["مراكش"]
    assert rows(stores.home, "select * from no2.zones order by 1") == before


def test_a_new_database_gets_the_zones_back(stores, new_database, monkeypatch):
    assert add(stores, ZONES | FAR) == ["Far"]
    monkeypatch.setenv("NO2FILL_DATABASE_URL", new_database())
    with open_stores(stores.home.path) as again:
        synchronise(again, Executor())
        put(again, DAY, varied())
    assert_current(stores.home, 2)


def test_a_lost_file_is_written_again_from_the_database(stores):
    add(stores, ZONES)
    (stores.home.path / "zones.json").unlink()
    with open_stores(stores.home.path) as again:
        synchronise(again, Executor())
        put(again, DAY, varied())
    assert_current(stores.home, 2)
    assert read_zone_file(stores.home).keys() == ZONES.keys()


def test_one_polygon_is_one_zone_in_every_format(stores, tmp_path):
    shape = shapely.Point(-7, 32).buffer(0.7, 3)
    for name, crs in (("a.geojson", 4326), ("a.shp", 4326), ("a.gpkg", 26191)):
        path = zone_file(tmp_path / name, {"a": shape}, f"EPSG:{crs}")
        add(stores, read_zones(path, ZoneOptions()))
    add(stores, {"a": shapely.MultiPolygon([shape.reverse()]).wkb})
    with pytest.raises(BadInputError, match="another shape"):
        add(stores, {"a": shape.buffer(0.001).wkb})


def test_a_zone_that_could_run_either_way_round_the_earth_is_refused(stores):
    with pytest.raises(BadInputError, match="an edge of 'Wide'"):
        add(stores, ZONES | {"Wide": shapely.box(-100, 30, 100, 33).wkb})
    assert add(stores, ZONES | {"Fiji": shapely.box(177, 30, -178, 33).wkb}) == ["Fiji"]
