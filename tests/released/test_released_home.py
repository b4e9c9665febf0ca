"""A home that each release made must open whole. `make_home.py` makes one."""

import csv
import gzip
import io
import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from pipeline.analyse.query import query_to_csv
from pipeline.home.folder import Home
from pipeline.operate.rebuild import rebuild
from pipeline.stores import binaries
from pipeline.stores.database import open_database
from tests.support.files import day, granules
from tests.support.jobs import ingest, measured, refill, remove
from tests.support.recovering import assert_same, maps_of, problems
from tests.support.service import command, published, rows

RELEASES = [path.parent for path in Path(__file__).parent.glob("*/answers.json")]


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def release(request):
    return request.param


@pytest.fixture
def home(release, new_database, tmp_path, monkeypatch):
    url = new_database(is_empty=True)
    script = gzip.decompress((release / "database.sql.gz").read_bytes())
    psql = [binaries.installed() / "bin/psql", "--quiet", "--set=ON_ERROR_STOP=1", url]
    subprocess.run(psql, input=script, check=True, stdout=subprocess.DEVNULL)
    monkeypatch.setenv("NO2FILL_DATABASE_URL", url)
    return Home.open(shutil.copytree(release / "home", tmp_path / "home"))


def test_the_documented_sql_gives_the_same_rows(release, home):
    with open_database(home) as engine:
        for query, answer in json.loads((release / "answers.json").read_text()).items():
            query_to_csv(engine, home, query, output := io.StringIO())
            found, expected = (
                list(csv.DictReader(x.splitlines())) for x in (output.getvalue(), answer)
            )
            # A later release may add columns, and calibrate the sigma of a mean afresh.
            for name in expected[0]:
                now, then = ([row[name] for row in each] for each in (found, expected))
                if "sigma" in name and "at_point" not in query:
                    now, then = (np.array([x or "nan" for x in y], float) for y in (now, then))
                    np.testing.assert_allclose(np.log2(now), np.log2(then), atol=2, err_msg=query)
                # A period's share now counts its days with no map as unmeasured.
                elif name == "observed_share" and "days_mapped" in expected[0]:
                    mapped = [int(x["days_mapped"]) / int(x["days_expected"]) for x in expected]
                    np.testing.assert_allclose(np.float64(now), np.float64(then) * mapped, 1e-6)
                else:
                    assert now == then, (query, name)


def test_it_takes_more_days_and_its_final_maps_survive_a_rebuild(home, tmp_path):
    before, revisions = maps_of(home), rows(home, "table no2.revisions")
    assert len(before) == 4
    assert problems(home) == []
    assert "1 day(s) published" in ingest(home, *granules(tmp_path / "in", day(2), home.grid))
    with open_database(home) as engine:
        rebuild(engine, home, lambda *_: None)
    assert problems(home) == []
    assert_same({when: maps_of(home)[when] for when in before}, before)
    assert maps_of(home)[day(2)][1] == before[day(1)][1]
    assert rows(home, "table no2.revisions") == revisions
    assert rows(home, "select from no2.days where has_best") == []


def test_ingesting_its_inputs_again_applies_todays_rule_for_zeros(home):
    assert (measured(home, day(-2))[:4, :6] == 0).all()
    ingest(home, home.path / "inputs")
    assert np.isnan(measured(home, day(-2))[:4, :6]).all()
    assert ("input archive.nc",) in rows(home, "select cause from no2.revisions")
    assert problems(home) == []


def test_an_input_can_be_removed_and_restored(home, tmp_path):
    before = maps_of(home)
    copy = shutil.copy(next(home.path.glob("inputs/*/*/correction.nc")), tmp_path)
    remove(home, "correction.nc")
    assert ("removed correction.nc",) in rows(home, "select cause from no2.revisions")
    assert problems(home) == []
    count = len(rows(home, "table no2.revisions"))
    ingest(home, Path(copy))
    logged = {when for (when,) in rows(home, f"select day from no2.revisions where id > {count}")}
    unlogged = before.keys() - logged
    assert logged
    assert_same({x: maps_of(home)[x] for x in unlogged}, {x: before[x] for x in unlogged})


def test_its_days_gain_a_best_estimate_only_by_a_refill(home):
    query = "select best is not null from no2.at_point(-7.6, 33.6, :day, :day)"
    layer = "select st_numbands(rast), st_count(rast, 4) > 0 from no2.latest_map"
    before = published(home, day(1))
    assert np.isnan(before.best).all()
    assert (rows(home, query, day=day(1)), rows(home, layer)) == ([(False,)], [(5, False)])
    command(home.path, "models", "promote", "history")
    refill(home, day(1), day(1))
    after = published(home, day(1))
    assert (after.best != after.no2)[after.observed].mean() > 0.99
    assert (rows(home, query, day=day(1)), rows(home, layer)) == ([(True,)], [(5, True)])
    assert rows(home, query, day=day(0)) == [(False,)]
    assert rows(home, "select day from no2.days where has_best") == [(day(1),)]
    assert problems(home) == []
