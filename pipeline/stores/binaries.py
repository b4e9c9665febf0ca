"""PostgreSQL, PostGIS and Python from conda-forge, fetched once into a cache.

`deploy/make-venv` runs this with whichever Python the machine has, and with only these imports.
"""

import asyncio
import logging
import os
import shutil
import stat
import sys
from pathlib import Path

from filelock import FileLock
from platformdirs import site_cache_path, user_cache_path

from pipeline.core.errors import ServerError

# A data folder opens only under the major version that made it.
_POSTGRESQL = "18"
_POSTGIS = "3.6"

logger = logging.getLogger(__name__)


def installed() -> Path:
    packages = [f"postgresql {_POSTGRESQL}.*", f"postgis {_POSTGIS}.*"]
    try:
        return from_conda_forge(f"postgresql-{_POSTGRESQL}-postgis-{_POSTGIS}", packages)
    except ServerError as error:
        advice = "or set NO2FILL_DATABASE_URL to use a server of your own"
        raise ServerError(f"{error}, {advice}") from error


def python(version: str) -> Path:
    # The build that is named here has the GIL. Several libraries have no wheels for the other.
    package = f"python {version}.* *_cp{version.replace('.', '')}"
    return from_conda_forge(f"python-{version}", [package]) / "bin/python"


def from_conda_forge(name: str, packages: list[str]) -> Path:
    prefix = _cache() / name
    done = prefix / ".complete"
    if done.exists():
        return prefix
    # The server's account must be able to read all of it, whatever root's umask is.
    umask = os.umask(0o022)
    try:
        with FileLock(prefix.with_name("install.lock")):
            if not done.exists():
                logger.info("Fetching %s from conda-forge into %s", name, prefix.parent)
                shutil.rmtree(prefix, ignore_errors=True)
                _install(prefix, packages)
                done.touch()
    finally:
        os.umask(umask)
    return prefix


def _cache() -> Path:
    own = user_cache_path("no2fill")
    # PostgreSQL will not run as root, and no other account can enter root's usual cache.
    closed = any(x.exists() and not x.stat().st_mode & stat.S_IXOTH for x in (own, *own.parents))
    return site_cache_path("no2fill") if os.geteuid() == 0 and closed else own


def _install(prefix: Path, packages: list[str]) -> None:
    import rattler  # noqa: PLC0415

    downloads = prefix.with_name("downloads")

    async def fetch() -> None:
        records = await rattler.solve(
            ["conda-forge"],
            packages,
            gateway=rattler.Gateway(cache_dir=downloads),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(records, prefix, cache_dir=downloads, show_progress=False)

    try:
        asyncio.run(fetch())
    # rattler's exceptions share no base class.
    except Exception as error:
        raise ServerError(
            f"cannot fetch {prefix.name} from conda-forge: {error}. Check the network"
        ) from error
    shutil.rmtree(downloads)


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    try:
        match sys.argv[1:]:
            case ["python", wanted]:
                print(python(wanted))
            case _:
                installed()
    except ServerError as failure:
        sys.exit(f"no2fill: {failure}")
