import json

import numpy as np
import pytest
import shapely

from pipeline.core.grid import Grid
from pipeline.learn.zone import cells_in_zone

WORLD = Grid(west=-180, north=10, lon_step=1, lat_step=1, columns=360, rows=10)


@pytest.mark.parametrize(
    ("shape", "count"),
    [
        (shapely.box(-175, 0, 170, 5), 15 * 5),
        (shapely.box(170, 0, 185, 5), 15 * 5),
        (shapely.box(-180, 0, 180, 5), 360 * 5),
        (shapely.box(170, 0, 180, 5) - shapely.box(172, 1, 174, 3), 10 * 5 - 4),
    ],
)
def test_a_zone_holds_the_cells_that_it_does_in_sql(tmp_path, shape, count):
    feature = {"type": "Feature", "properties": {"name": "A"}, "geometry": shape.__geo_interface__}
    (path := tmp_path / "a.geojson").write_text(json.dumps(feature))
    cells = cells_in_zone(str(path), WORLD, tmp_path)
    assert np.count_nonzero(cells) == count
    assert cells[-1, -1]
