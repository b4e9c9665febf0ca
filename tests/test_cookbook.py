"""Runs the cookbook's own text, on maps whose answers are known."""

import csv
import os
import re
import subprocess
from io import StringIO
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import rasterio
import shapely

from models.interface import Maps
from pipeline.analyse.query import query_to_csv
from pipeline.core import days
from pipeline.home.folder import Home
from pipeline.publish import zones
from pipeline.sync import open_stores
from tests.support.files import SMALL
from tests.support.publishing import put
from tests.support.service import COMMAND, command, rows

TODAY = days.now().date()
THIS_MONTH = TODAY.replace(day=1)
PERIOD = days.between(TODAY - 400 * days.ONE_DAY, TODAY)
WORST = TODAY - 200 * days.ONE_DAY
RECIPES = {
    section.partition("\n")[0]: re.findall(r"(?s)```\w+\n(.*?)```", section)
    for section in (Path(__file__).parents[1] / "docs/cookbook.md").read_text().split("\n## ")[1:]
}


def north(day):
    """The south has half as much."""
    return 9e15 if day == WORST else 2e15 if day.weekday() >= 5 else 4e15


@pytest.fixture(scope="module")
def stores(tmp_path_factory, new_database):
    path = tmp_path_factory.mktemp("cookbook")
    (path / "no2fill.toml").write_text(f'database_url = "{new_database()}"')
    shapes = {"North": shapely.box(-9, 33, -6, 35).wkb, "South": shapely.box(-9, 30, -6, 31).wkb}
    shapes["Far"] = shapely.box(-20, 34, -11, 35).wkb
    shares = np.where(SMALL.lats[:, None] > 32, 1, 0.5) * np.ones(SMALL.shape)
    with open_stores(Home.open(path, SMALL).path) as opened:
        zones.add(opened.engine, opened.home, shapes, replace=False)
        for day in PERIOD:
            put(opened, day, Maps.of(north(day) * shares, 1e14 * shares, shares > 0))
        yield opened


def answers(stores, title):
    outputs = [StringIO() for _ in RECIPES[title]]
    for query, output in zip(RECIPES[title], outputs, strict=True):
        query_to_csv(stores.engine, stores.home, query, output)
    return [list(csv.DictReader(output.getvalue().splitlines())) for output in outputs]


def column(table, name):
    return pytest.approx([float(row[name]) for row in table], rel=1e-5)


def mean(first, last):
    return np.mean([north(day) for day in days.between(first, last)])


def test_no_recipe_is_left_out():
    assert len(RECIPES) == 8


def test_last_month(stores):
    series, summary = answers(stores, "Casablanca's last month")
    last = THIS_MONTH - days.ONE_DAY
    month = days.between(last.replace(day=1), last)
    assert column(series, "no2") == [north(day) for day in month]
    final = month[: int(summary[0]["days_mapped"])]
    assert len(final) >= len(month) - 3
    assert column(summary, "mol_m2") == [mean(final[0], final[-1]) / 6.02214076e19]


def test_regions_ranked(stores):
    (table,) = answers(stores, "Regions ranked")
    assert [(row["rank"], row["name"]) for row in table] == [("1", "North"), ("2", "South")]


def test_weekday_against_weekend(stores):
    (table,) = answers(stores, "Weekday against weekend")
    assert [row["part"] for row in table] == ["weekday", "weekend"]
    assert [float(row["no2"]) for row in table] == pytest.approx([4e15, 2e15], rel=0.04)


def test_the_worst_days(stores):
    (table,) = answers(stores, "The worst days")
    assert [(x["name"], x["day"]) for x in table[:2]] == [
        ("North", str(WORST)),
        ("South", str(WORST)),
    ]


def test_this_month_against_last_year(stores):
    (table,) = answers(stores, "This month against last year")
    first = THIS_MONTH.replace(year=TODAY.year - 1)
    then = mean(first, first + (int(table[0]["last_year_days"]) - 1) * days.ONE_DAY)
    table = [row for row in table if row["name"] != "Far"]
    assert column(table, "no2") == [mean(THIS_MONTH, TODAY), mean(THIS_MONTH, TODAY) / 2]
    assert column(table, "last_year") == [then, then / 2]


def test_a_geotiff_from_sql(stores, tmp_path):
    own = {"NO2FILL_HOME": str(stores.home.path), "PATH": f"{COMMAND.parent}:{os.environ['PATH']}"}
    script = ["bash", "-o", "pipefail", "-c", *RECIPES["A GeoTIFF from SQL"]]
    subprocess.run(script, cwd=tmp_path, env=os.environ | own, check=True)
    with rasterio.open(tmp_path / "mean.tif") as raster:
        assert raster.read(1)[0, 0] == pytest.approx(mean(PERIOD[-31], PERIOD[-5]))


def test_pandas(stores, monkeypatch):
    monkeypatch.setenv(
        "READER_URL", command(stores.home.path, "status", "--reader-url").stdout.strip()
    )
    exec(*RECIPES["pandas"], names := {})
    month = days.between(WORST.replace(day=1), WORST + 31 * days.ONE_DAY)
    expected = np.mean([north(day) for day in month if day.month == WORST.month])
    assert names["monthly"].loc[f"{WORST:%Y-%m}-01", "North"] == pytest.approx(expected)


def test_ground_stations(stores, tmp_path, monkeypatch):
    """Each station reads its hour of the day."""
    rows(stores.home, "update no2.days set overpass_time = day + timetz '13:40+00' returning day")
    hours = pd.date_range(PERIOD[0], periods=240, freq="h")
    readings = pd.DataFrame({"station": "North", "start": hours, "ground": hours.hour})
    readings.to_csv(tmp_path / "hourly.csv", index=False)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv(
        "READER_URL", command(stores.home.path, "status", "--reader-url").stdout.strip()
    )
    exec(RECIPES["Ground stations"][-1], names := {})
    assert list(names["pairs"].ground) == [13] * 10
    assert list(names["pairs"].no2) == pytest.approx([north(day) for day in PERIOD[:10]])
