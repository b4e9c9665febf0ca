"""Makes a small simulated home with the no2fill that is installed, to be kept as a fixture.

usage: python tests/released/make_home.py FOLDER, with the Python and checkout of a release.

FOLDER gets the home's files, a dump of its database, and the answers to the documented SQL.
It uses only commands, and the simulated files of that checkout's tests.
"""

import gzip
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import shapely
from sqlalchemy import make_url

from tests.support import files

COMMAND = Path(sys.executable).with_name("no2fill")
GRID = files.SMALL.model_copy(update={"west": -10, "north": 34.5, "columns": 70, "rows": 20})
PERIOD = "'2025-05-29', '2025-06-03'"
BOX = "st_makeenvelope(-8.5, 33, -7, 34, 4326)"
QUERIES = [
    f"select * from no2.at_point(-7.6, 33.6, {PERIOD})",
    f"select * from no2.in_area({BOX}, {PERIOD})",
    f"select * from no2.point_mean(-7.6, 33.6, {PERIOD})",
    f"select * from no2.area_mean({BOX}, {PERIOD})",
    f"select * from no2.zone_means({PERIOD}) order by name",
    f"select (st_summarystats(no2.mean_map({PERIOD}))).*",
    "select (st_summarystats(no2.map('2025-06-01'))).*",
    "select * from no2.zone_days order by name, day",
    "select name, share_on_grid, file from no2.zones order by name",
    "select day, observed_share, provisional, satellites, model, prior, updated_at, instrument,"
    " simulated from no2.days order by day",
    "select day, changed_at, cause, withdrawn, old_model, old_prior from no2.revisions order by id",
    "select name, checksum, state, reason, kind, revision, satellite, options, pixels"
    " from no2.granules order by name",
    "select day, granule from no2.granule_days order by 1, 2",
    "select day, cells, mae from no2.skill order by day",
    "select first_day, last_day, (st_summarystats(rast)).mean from no2.mean_2025_06",
    "select first_day, (st_summarystats(rast)).mean from no2.latest_map",
]


def no2fill(*arguments):
    command = [COMMAND, *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def populate(work):
    fields = np.array([files.field(seed, GRID.shape) for seed in range(3)])
    # 0.1.0 took these for measurements, and its homes must keep their maps.
    fields[0, :4, :6] = 0
    gridded = files.netcdf(work / "archive.nc", fields[:2], files.day(-2), GRID, None, None)
    correction = files.netcdf(work / "correction.nc", fields[2:], files.day(-1), GRID, None, None)
    options = "--instrument", "simulated GOME-2", "--units", "molec/cm2"
    ground = np.indices((3, *GRID.shape)).sum(0).astype(np.uint8)
    zone = {
        "properties": {"name": "Fès"},
        "geometry": shapely.box(-9, 33, -6, 34).__geo_interface__,
    }
    (work / "zones.geojson").write_text(json.dumps({"type": "Feature", **zone}))

    no2fill("init", "--grid-like", gridded)
    no2fill("ingest", gridded, *options)
    no2fill("prior", "import", files.geotiff(work / "ground.tif", ground, GRID))
    no2fill("ingest", *files.granules(work / "granules", files.DAY, GRID))
    no2fill("models", "promote", "paper")
    no2fill("ingest", *files.granules(work / "granules", files.day(1), GRID))
    no2fill("ingest", correction, *options, "--revision", 1)
    no2fill("zones", "load", work / "zones.geojson")
    no2fill("layers", "add", "2025-06")


def dump(home, target):
    from pipeline.stores.binaries import installed  # noqa: PLC0415

    url = make_url(no2fill("status", "--reader-url").strip()).set(username="no2fill")
    url = url.set(password=(home / "servers/no2fill.password").read_text())
    command = [installed() / "bin/pg_dump", "--schema=no2", "--no-owner", "--no-acl"]
    script = subprocess.check_output([*command, url.render_as_string(hide_password=False)])
    (target / "database.sql.gz").write_bytes(gzip.compress(script, mtime=0))


def main(target):
    with TemporaryDirectory() as folder:
        home = Path(folder, "home")
        os.environ["NO2FILL_HOME"] = str(home)
        try:
            populate(Path(folder))
            answers = {query: no2fill("sql", query) for query in QUERIES}
            left_out = shutil.ignore_patterns("servers", "locks", "scratch")
            shutil.copytree(home, target / "home", ignore=left_out)
            dump(home, target)
        finally:
            no2fill("stop")
    (target / "answers.json").write_text(json.dumps(answers, indent=2, ensure_ascii=False) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
