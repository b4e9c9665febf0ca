"""A real S3 server and a real Dask cluster, on loopback."""

import json
import os
import secrets
import subprocess
from contextlib import ExitStack, contextmanager, suppress

import botocore.session
import httpx

from pipeline.stores import binaries
from pipeline.stores.servers import Server
from tests.support.service import COMMAND, eventually

BUCKET = "no2"
_READING = {
    "Effect": "Allow",
    "Action": ["s3:GetObject", "s3:ListBucket"],
    "Resource": "arn:aws:s3:::*",
}
_WRITING_CHUNKS = {
    "Effect": "Allow",
    "Action": ["s3:PutObject", "s3:DeleteObject"],
    "Resource": "arn:aws:s3:::*/no2.zarr/*/c/*",
}


@contextmanager
def _running(command, log, **options):
    with log.open("a") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output, **options)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


@contextmanager
def s3_server(home):
    """Yields the variables of its owner, and those of a login with the rights that workers need."""
    program = binaries.from_conda_forge("minio", ["minio-server"]) / "bin/minio"
    address = f"127.0.0.1:{Server(home, 's3').choose_port()}"
    key, secret = secrets.token_hex(8), secrets.token_hex(16)
    own = {"MINIO_ROOT_USER": key, "MINIO_ROOT_PASSWORD": secret, "HOME": str(home.path)}
    own |= {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off", "MINIO_CI_CD": "on"}
    owner = {
        "AWS_ENDPOINT_URL": f"http://{address}",
        "AWS_ACCESS_KEY_ID": key,
        "AWS_SECRET_ACCESS_KEY": secret,
        "AWS_DEFAULT_REGION": "us-east-1",
    }

    def is_ready():
        with suppress(httpx.TransportError):
            return httpx.get(f"http://{address}/minio/health/cluster").is_success

    def client(service):
        login = {"aws_access_key_id": key, "aws_secret_access_key": secret}
        session = botocore.session.Session()
        return session.create_client(
            service, "us-east-1", endpoint_url=f"http://{address}", **login
        )

    # Several modules start a server in one home, and each must find it empty.
    command = [program, "server", home.path / f"s3-{key}", "--address", address]
    with _running(command, home.path / "s3.log", env=own):
        eventually(is_ready)
        client("s3").create_bucket(Bucket=BUCKET)
        granted = client("sts").assume_role(
            RoleArn="arn:minio:iam:::role/any",
            RoleSessionName="workers",
            Policy=json.dumps({"Version": "2012-10-17", "Statement": [_READING, _WRITING_CHUNKS]}),
        )["Credentials"]
        yield (
            owner,
            owner
            | {
                "AWS_ACCESS_KEY_ID": granted["AccessKeyId"],
                "AWS_SECRET_ACCESS_KEY": granted["SecretAccessKey"],
                "AWS_SESSION_TOKEN": granted["SessionToken"],
            },
        )


@contextmanager
def dask_cluster(home, log, variables):
    """Yields the scheduler's address, and the two workers by their names."""
    port, dask = Server(home, "dask").choose_port(), COMMAND.with_name("dask")
    options = {"env": {x: y for x, y in os.environ.items() if "NO2FILL" not in x} | variables}
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    address = f"tcp://127.0.0.1:{port}"
    with ExitStack() as stack:
        stack.enter_context(
            _running([dask, "scheduler", *local, "--port", str(port)], log, **options)
        )
        worker = [dask, "worker", address, *local, "--no-nanny", "--nthreads", "1"]
        worker += ["--local-directory", log.parent, "--name"]
        yield (
            address,
            {x: stack.enter_context(_running([*worker, x], log, **options)) for x in "ab"},
        )
