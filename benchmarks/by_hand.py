"""The peers: what a user would script without no2fill.

usage: python benchmarks/by_hand.py ingest FOLDER DATABASE_URL CELLS_ACROSS
       python benchmarks/by_hand.py merge FOLDER DATABASE_URL CELLS_ACROSS
       python benchmarks/by_hand.py load IN.nc DATABASE_URL CELLS_ACROSS
       python benchmarks/by_hand.py fill IN.nc OUT.nc
       python benchmarks/by_hand.py scenes FOLDER...
       python benchmarks/by_hand.py prior OUT.npy TIME...
"""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryDirectory

import netCDF4
import numpy as np
import rasterio
from rasterio.fill import fillnodata

COLUMN = "tropospheric_NO2_column_number_density"
SCREEN = (
    f'valid({COLUMN});scan_direction_type=="forward";cloud_fraction<=0.5;'
    f"NO2_column_number_density_validity==0;keep(latitude_bounds,longitude_bounds,{COLUMN})"
)
WEST, SOUTH, SIDE_DEGREES = -18, 19.2, 19.2


def gdal_fill(day: np.ndarray) -> np.ndarray:
    # The search reaches across the whole map, so that no gap is left.
    return fillnodata(day.copy(), np.isfinite(day), max_search_distance=sum(day.shape))


@dataclass(frozen=True)
class Chain:
    scratch: Path
    database_url: str
    cells: int
    variables: Mapping[str, str]

    @property
    def binning(self) -> str:
        edges, step = self.cells + 1, SIDE_DEGREES / self.cells
        return f"bin_spatial({edges},{SOUTH},{step},{edges},{WEST},{step})"

    def merge(self, granules: Iterable[Path]) -> Path:
        merged = self.scratch / "merged.nc"
        self._run("harpmerge", "-a", SCREEN, "-ap", self.binning, *granules, merged)
        return merged

    def write(self, day: object, *bands: np.ndarray) -> Path:
        path, step = self.scratch / f"{day}.tif", SIDE_DEGREES / self.cells
        transform = rasterio.Affine(step, 0, WEST, 0, -step, SOUTH + SIDE_DEGREES)
        size = self.cells, self.cells, len(bands)
        with rasterio.open(path, "w", "GTiff", *size, "EPSG:4326", transform, "float32") as out:
            out.write(np.array(bands, np.float32))
        return path

    def create_table(self) -> None:
        self._psql(b"create table if not exists by_hand (rast raster, filename text)")

    def load(self, tiff: Path) -> None:
        self._psql(
            self._run("raster2pgsql", "-a", "-F", "-t", "64x64", "-s", "4326", tiff, "by_hand")
        )

    def _psql(self, script: bytes) -> None:
        self._run("psql", "-q", "-v", "ON_ERROR_STOP=1", self.database_url, given=script)

    def _run(self, *command: str | Path, given: bytes = b"") -> bytes:
        options = {"env": self.variables, "input": given, "capture_output": True}
        return subprocess.run(command, check=True, **options).stdout


def by_day(folder: Path) -> Iterator[tuple[str, Iterator[Path]]]:
    return groupby(sorted(folder.iterdir()), lambda path: path.name.split("_L2_")[1][:8])


def ingest(folder: str, database_url: str, cells: str) -> None:
    with TemporaryDirectory() as scratch:
        chain = Chain(Path(scratch), database_url, int(cells), os.environ)
        chain.create_table()
        for day, granules in by_day(Path(folder)):
            with netCDF4.Dataset(chain.merge(granules)) as file:
                no2 = np.asarray(file[COLUMN][0, ::-1], np.float32)
            chain.load(chain.write(day, gdal_fill(no2)))


def merge(folder: str, database_url: str, cells: str) -> None:
    with TemporaryDirectory() as scratch:
        chain = Chain(Path(scratch), database_url, int(cells), os.environ)
        for _, granules in by_day(Path(folder)):
            chain.merge(granules)


def load(source: str, database_url: str, cells: str) -> None:
    with TemporaryDirectory() as scratch, netCDF4.Dataset(source) as file:
        chain = Chain(Path(scratch), database_url, int(cells), os.environ)
        chain.create_table()
        for step in range(len(file["no2"])):
            chain.load(chain.write(step, gdal_fill(file["no2"][step].filled(np.nan))))


def fill(source: str, target: str) -> None:
    import xarray as xr  # noqa: PLC0415

    no2 = xr.load_dataset(source).no2
    filled = no2.copy(data=[gdal_fill(day) for day in no2.values])
    filled.to_netcdf(target, encoding={"no2": {"zlib": True, "complevel": 1}})


def scene(folder: str) -> np.ndarray:
    from pyresample import create_area_def  # noqa: PLC0415
    from satpy import Scene  # noqa: PLC0415

    extent = (WEST, SOUTH, WEST + SIDE_DEGREES, SOUTH + SIDE_DEGREES)
    area = create_area_def("prior", "EPSG:4326", shape=(768, 768), area_extent=extent)
    files = {"seviri_l1b_native": "*.nat", "seviri_l2_grib": "*.grb"}
    whole = Scene({reader: [*map(str, Path(folder).glob(x))] for reader, x in files.items()})
    whole.load(["natural_color", "cloud_mask"])
    local = whole.resample(area, resampler="nearest")
    return local["natural_color"].where(local["cloud_mask"] <= 1).values


def scenes(*folders: str) -> None:
    for folder in folders:
        scene(folder)


def prior(target: str, *times: str) -> None:
    import eumdac.auth  # noqa: PLC0415

    url, *login = (os.environ[f"NO2FILL_EUMETSAT_{x}"] for x in ("URL", "USER", "PASSWORD"))
    for name in [name for name in os.environ if name.startswith("EUMDAC_")]:
        del os.environ[name]
    os.environ.update(EUMDAC_API=url, EUMDAC_USERP=url, EUMDAC_HOME=f"{target}.eumdac")
    eumdac.config.reset_config()
    store = eumdac.DataStore(eumdac.token.OAuth2Token().set_credentials(eumdac.auth.Creds(*login)))
    clear = []
    for start in map(datetime.fromisoformat, times):
        with TemporaryDirectory() as scratch:
            for name in ("HRSEVIRI", "CLM"):
                collection = store.get_collection(f"EO:EUM:DAT:MSG:{name}")
                product = collection.search(
                    dtstart=start, dtend=start + timedelta(minutes=5)
                ).first()
                with product.open() as stream, Path(scratch, "a.zip").open("wb") as file:
                    shutil.copyfileobj(stream, file)
                shutil.unpack_archive(Path(scratch, "a.zip"), scratch)
            clear.append(scene(scratch))
    np.save(target, np.nanmean(clear, 0))


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (ingest, merge, load, fill, scenes, prior)}
    jobs[sys.argv[1]](*sys.argv[2:])
