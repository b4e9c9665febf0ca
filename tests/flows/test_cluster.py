"""Inputs and Zarr in a bucket, and the work spread over Dask."""

import pickle
import re
from concurrent.futures import ThreadPoolExecutor
from uuid import uuid4

import distributed
import pytest
import s3fs

from flows import cluster, maps
from flows.connect import Many
from flows.run import run_flow
from pipeline.core import days
from pipeline.core.errors import ServerError
from pipeline.home.folder import Home
from pipeline.home.inputs import Options
from tests.support import jobs
from tests.support.cluster import BUCKET, dask_cluster, s3_server
from tests.support.files import DAY, day, netcdf, passes
from tests.support.recovering import assert_same, maps_of
from tests.support.service import command, eventually, program, rows
from tests.support.simulated import field

pytestmark = pytest.mark.usefixtures("prefect")


@pytest.fixture(scope="module")
def s3(server_home):
    with s3_server(server_home) as logins:
        yield logins


@pytest.fixture
def in_bucket(s3, external):
    url = f"s3://{BUCKET}/{uuid4().hex}"
    return s3[0] | external | {"NO2FILL_ZARR_URL": url, "NO2FILL_INPUTS_URL": f"{url}/inputs"}


def test_a_backfill_that_loses_a_worker_gives_the_maps_of_one_process(
    new_home, stand_in, s3, in_bucket, server_home, tmp_path
):
    # Three batches, each of which looks back on those before it.
    last, kept = day(70), {0, 1, 20, 35, 36, 69, 70}
    stand_in.products.clock = lambda: days.midnight(day(72))
    stand_in.products.withheld = {x for n in {*range(72)} - kept for x in passes(day(n))}
    alone, spread, log = new_home(), new_home(), tmp_path / "dask.log"
    with dask_cluster(server_home, log, s3[1]) as (address, workers):
        with pytest.raises(Exception, match="lists no granule"):
            jobs.backfill(alone, DAY, last)
        with distributed.Client(address, timeout=60) as client, ThreadPoolExecutor() as threads:
            client.wait_for_workers(2, 60)
            variables = in_bucket | {"NO2FILL_DASK_URL": address}
            checked = command(spread.path, "check", expect=1, **variables).stdout
            assert re.search("(?s)ok +storage.*ok +storage.*ok +cluster.*2 task", checked)
            arguments = spread.path, "backfill", DAY, last
            run = threads.submit(program, *arguments, expect=1, **variables)

            def filling():
                busy = [x for x, keys in client.processing().items() if "fill" in str(keys)]
                return busy or (run.done() and pytest.fail(run.result().stderr))

            name = client.scheduler_info()["workers"][eventually(filling, pause=0.02)[0]]["name"]
            workers[name].kill()
            said = run.result()
            assert len(client.nthreads()) == 1
    assert "7 day(s) published" in said.stdout
    assert "Dask" not in said.stderr
    assert_same(maps_of(spread), maps_of(alone))
    assert not [*spread.path.glob("*.zarr"), *spread.path.glob("inputs")]
    assert "agree on all 7" in command(spread.path, "verify", **in_bucket).stdout
    secrets = (
        stand_in.portal.password,
        s3[0]["AWS_SECRET_ACCESS_KEY"],
        in_bucket["PREFECT_API_AUTH_STRING"],
    )
    assert not any(each in log.read_text() + said.stderr for each in secrets)


def test_workers_are_sent_no_secret(home, stand_in):
    sent = pickle.dumps(Home.open(home.path).without_secrets())
    assert stand_in.portal.password.encode() in pickle.dumps(Home.open(home.path))
    assert not any(each.encode() in sent for each in (stand_in.portal.password, "postgresql://"))


def test_days_stay_queued_while_the_cluster_is_down(home, tmp_path, monkeypatch):
    monkeypatch.setattr(cluster, "_CONNECT_SECONDS", 0.2)
    monkeypatch.setenv("NO2FILL_DASK_URL", "tcp://127.0.0.1:9")
    paths = [netcdf(tmp_path / f"{n}.nc", [field(n)], day(n)) for n in (0, 40)]
    with pytest.raises(ServerError, match="Dask cluster at dask_url cannot be used"):
        run_flow(maps.ingest, home, Many.of(paths), Options())
    assert rows(home, "select count(*) from no2.pending") == [(2,)]


def test_a_home_moves_to_a_bucket_and_is_rebuilt_there(
    new_home, new_database, s3, in_bucket, tmp_path
):
    home, url = new_home(), in_bucket["NO2FILL_INPUTS_URL"]
    jobs.ingest(home, path := netcdf(tmp_path / "a #b?.nc", [field(0), field(1)]))
    before = maps_of(home)
    assert "lacks inputs" in command(home.path, "ingest", path, expect=1, **in_bucket).stderr
    anew = in_bucket | {"NO2FILL_DATABASE_URL": new_database()}
    assert "lacks inputs" in command(home.path, "rebuild", expect=1, **anew).stderr
    login = {"key": s3[0]["AWS_ACCESS_KEY_ID"], "secret": s3[0]["AWS_SECRET_ACCESS_KEY"]}
    files = s3fs.S3FileSystem(endpoint_url=s3[0]["AWS_ENDPOINT_URL"], **login)
    files.put(f"{home.path}/inputs/", f"{url}/", recursive=True)
    (home.path / "inputs").rename(tmp_path / "moved")
    assert "1 known" in command(home.path, "ingest", path, **in_bucket).stdout
    files.rm(f"{in_bucket['NO2FILL_ZARR_URL']}/no2.zarr/no2/c", recursive=True)
    assert "2 map(s) remade. 0 final" in command(home.path, "rebuild", **in_bucket).stdout
    assert "agree on all 2" in command(home.path, "verify", **in_bucket).stdout
    assert_same(maps_of(home), before)
    assert not files.find(f"{in_bucket['NO2FILL_ZARR_URL']}/rebuilding.zarr")
    assert "another home" in command(new_home().path, "verify", expect=1, **in_bucket).stderr
    wrong = in_bucket | {"AWS_SECRET_ACCESS_KEY": "guess"}
    assert f"cannot use {url}" in program(home.path, "verify", expect=1, **wrong).stderr
