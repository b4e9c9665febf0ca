import shutil
import subprocess

import numpy as np
import pytest
import rasterio

from pipeline.core.errors import HomeError
from pipeline.stores import layers
from pipeline.stores.database import reader_url
from pipeline.stores.layers import Layer
from tests.support.files import DAY, SMALL, day
from tests.support.publishing import put, varied
from tests.support.service import rows

MAPS = {offset: varied(offset + 5) for offset in (-1, 0, 1, 2)}


@pytest.fixture
def stores(stores):
    reader_url(stores.engine, stores.home)
    for period in (str(DAY), "2025-06"):
        assert not layers.add(stores.engine, stores.home, Layer.parse(period))
    for offset, maps in MAPS.items():
        put(stores, day(offset), maps)
    refresh(stores)
    return stores


def refresh(stores):
    with stores.engine.begin() as connection:
        layers.refresh(connection, stores.home)


def test_raster_columns_describes_each_layer(stores):
    query = """
        select r_table_name, srid, scale_x, scale_y, num_bands, nodata_values[1], pixel_types[1],
            st_xmin(extent), st_ymax(extent)
        from raster_columns where r_table_name <> 'maps' order by 1
    """
    assert rows(stores.home, query) == [
        (name, 4326, 0.1, -0.1, 5, -9999, "32BF", -12, 36)
        for name in ("latest_map", "map_2025_06_01", "mean_2025_06")
    ]


@pytest.mark.skipif(not shutil.which("gdal_translate"), reason="GDAL's programs are not installed")
def test_gdal_reads_one_map_from_each_layer_as_the_reader(stores, tmp_path):
    url = reader_url(stores.engine, stores.home)
    login = f"host={url.host} port={url.port} dbname={url.database} user={url.username}"

    def read(table):
        source = f"PG:{login} password={url.password} schema=no2 table={table} mode=2"
        subprocess.run(["gdal_translate", "-q", source, tmp_path / "a.tif"], check=True)
        with rasterio.open(tmp_path / "a.tif") as raster:
            assert raster.transform.almost_equals(SMALL.transform)
            assert raster.crs == "EPSG:4326"
            return raster.read()

    for table, maps in (("latest_map", MAPS[2]), ("map_2025_06_01", MAPS[0])):
        np.testing.assert_array_equal(read(table), list(vars(maps).values()))
    month = np.mean([MAPS[offset].no2 for offset in (0, 1, 2)], 0)
    np.testing.assert_allclose(read("mean_2025_06")[0], month, atol=1e9)


def test_layers_follow_their_days(stores):
    put(stores, day(2), changed := varied(9))
    rows(stores.home, "update no2.days set provisional = true where day = :day", day=day(1))
    refresh(stores)
    query = "select first_day, st_value(rast, 1, 1, 1) from no2.{}"
    assert rows(stores.home, query.format("latest_map")) == [(day(2), changed.no2[0, 0])]
    ((_, mean),) = rows(stores.home, query.format("mean_2025_06"))
    assert mean == pytest.approx((MAPS[0].no2[0, 0] + changed.no2[0, 0]) / 2)
    rows(stores.home, "delete from no2.days where day >= :day", day=DAY)
    refresh(stores)
    assert rows(stores.home, "select first_day from no2.latest_map") == [(day(-1),)]
    assert rows(stores.home, "table no2.map_2025_06_01") == []


def test_a_removed_layer_stays_away(stores):
    layers.remove(stores.engine, stores.home, Layer.parse("2025-06"))
    refresh(stores)
    assert rows(stores.home, "select to_regclass('no2.mean_2025_06')") == [(None,)]
    with pytest.raises(HomeError, match="no layer for 2025-06"):
        layers.remove(stores.engine, stores.home, Layer.parse("2025-06"))
