"""The peers: what a user would script without no2fill.

usage: python benchmarks/by_hand.py ingest FOLDER DATABASE_URL
       python benchmarks/by_hand.py fill IN.nc OUT.nc
       python benchmarks/by_hand.py prior OUT.npy TIME...
"""

import os
import shutil
import subprocess
import sys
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
BIN = "bin_spatial(193,19.2,0.1,193,-18,0.1)"
PROFILE = {"crs": "EPSG:4326", "transform": rasterio.Affine(0.1, 0, -18, 0, -0.1, 38.4)}


def gdal_fill(day: np.ndarray) -> np.ndarray:
    # The search reaches across the whole map, so that no gap is left.
    return fillnodata(day.copy(), np.isfinite(day), max_search_distance=sum(day.shape))


def ingest(folder: str, database_url: str) -> None:
    psql = ["psql", "-q", "-v", "ON_ERROR_STOP=1", database_url]
    subprocess.run([*psql, "-c", "create table by_hand (rast raster, filename text)"], check=True)
    paths = sorted(Path(folder).iterdir())
    with TemporaryDirectory() as scratch:
        for day, granules in groupby(paths, lambda path: path.name.split("_L2_")[1][:8]):
            merged, tiff = f"{scratch}/merged.nc", f"{scratch}/{day}.tif"
            subprocess.run(["harpmerge", "-a", SCREEN, "-ap", BIN, *granules, merged], check=True)
            with netCDF4.Dataset(merged) as file:
                no2 = np.asarray(file[COLUMN][0, ::-1], np.float32)
            with rasterio.open(tiff, "w", "GTiff", 192, 192, 1, dtype="float32", **PROFILE) as out:
                out.write(gdal_fill(no2), 1)
            load = ["raster2pgsql", "-a", "-F", "-t", "64x64", "-s", "4326", tiff, "by_hand"]
            script = subprocess.run(load, check=True, capture_output=True).stdout
            subprocess.run(psql, input=script, check=True)


def fill(source: str, target: str) -> None:
    import xarray as xr  # noqa: PLC0415

    no2 = xr.load_dataset(source).no2
    filled = no2.copy(data=[gdal_fill(day) for day in no2.values])
    filled.to_netcdf(target, encoding={"no2": {"zlib": True, "complevel": 1}})


def prior(target: str, *times: str) -> None:
    import eumdac  # noqa: PLC0415
    from pyresample import create_area_def  # noqa: PLC0415
    from satpy import Scene  # noqa: PLC0415

    url, key, secret = (os.environ[f"NO2FILL_EUMETSAT_{x}"] for x in ("URL", "KEY", "SECRET"))
    (urls := eumdac.token.URLs()).set("DEFAULT", "api", url)
    store = eumdac.DataStore(eumdac.AccessToken((key, secret), urls=urls))
    area = create_area_def(
        "prior", "EPSG:4326", shape=(768, 768), area_extent=(-18, 19.2, 1.2, 38.4)
    )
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
            files = {"seviri_l1b_native": "*.nat", "seviri_l2_grib": "*.grb"}
            scene = Scene(
                {reader: [*map(str, Path(scratch).glob(x))] for reader, x in files.items()}
            )
            scene.load(["natural_color", "cloud_mask"])
            local = scene.resample(area, resampler="nearest")
            clear.append(local["natural_color"].where(local["cloud_mask"] <= 1).values)
    np.save(target, np.nanmean(clear, 0))


if __name__ == "__main__":
    {"ingest": ingest, "fill": fill, "prior": prior}[sys.argv[1]](*sys.argv[2:])
