"""Published maps as a cloud-optimised GeoTIFF or CF netCDF."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import date, datetime
from importlib.metadata import version
from pathlib import Path

import netCDF4
import numpy as np
import rasterio
from sqlalchemy import Connection

from models.interface import Maps, Measurements
from pipeline.core import days
from pipeline.core.files import replacing
from pipeline.core.grid import CRS, Doubles
from pipeline.home.folder import Home
from pipeline.publish.maps import mapped_days, no_map, read_day
from pipeline.read import instruments
from pipeline.stores import cf
from pipeline.stores.catalogue import applied_screening

_TYPES = {"no2": "f4", "no2_sigma": "f4", "observed": "i1"}


def export_geotiff(connection: Connection, home: Home, day: date, path: Path) -> None:
    published, grid = read_day(connection, home.grid, day), home.grid
    bands = np.stack([published.maps.no2, published.maps.sigma, published.maps.observed])
    profile = {"count": 3, "height": grid.rows, "width": grid.columns, "dtype": "float32"}
    options = {"nodata": np.nan, "compress": "deflate", "resampling": "average"}
    # The file is made in memory, since GDAL can fail to write to a full disk and raise no error.
    with rasterio.MemoryFile() as memory:
        with memory.open("COG", crs=CRS, transform=grid.transform, **profile, **options) as raster:
            raster.write(bands)
            raster.descriptions = ("no2", "sigma", "observed")
            raster.units = (cf.UNITS, cf.UNITS, "1")
            raster.update_tags(
                day=day,
                provisional=str(published.provisional).lower(),
                model=published.method.model,
                prior=published.method.prior or "none",
                **_description(connection, home, day, day),
            )
        with replacing(path) as partial:
            partial.write_bytes(memory.read())


def export_netcdf(connection: Connection, home: Home, first: date, last: date, path: Path) -> None:
    """The file has a time step for each day of the period. A day with no map is empty."""
    # All reads share one snapshot, so that a publication meanwhile cannot mix old days with new.
    connection.execution_options(isolation_level="REPEATABLE READ")
    mapped = set(mapped_days(connection, first, last))
    if not mapped:
        raise no_map(connection, f"{first} to {last}")
    period, grid = days.between(first, last), home.grid
    nothing = Measurements.empty(grid.shape).no2
    times = [days.midnight(day) for day in period]
    with create_netcdf(
        path, times, grid.lats, grid.lons, _description(connection, home, first, last)
    ) as file:
        provisional = file.createVariable("provisional", "i1", ("time",))
        provisional.long_name = "1 while late granules may still change the day's map"
        provisional[:] = 0
        model, prior = (file.createVariable(name, str, ("time",)) for name in ("model", "prior"))
        model.long_name, prior.long_name = "model that filled the day", "prior that it used"
        for step, day in enumerate(period):
            if day not in mapped:
                write_maps(file, step, Maps(nothing, nothing, np.isfinite(nothing)))
                continue
            published = read_day(connection, grid, day)
            write_maps(file, step, published.maps)
            provisional[step] = published.provisional
            model[step], prior[step] = published.method.model, published.method.prior or ""


def _description(connection: Connection, home: Home, first: date, last: date) -> cf.Attributes:
    if (contents := home.record.contents) is None:
        return {}
    return instruments.describe(contents, applied_screening(connection, contents, first, last))


@contextmanager
def create_netcdf(
    path: Path, times: Sequence[datetime], lats: Doubles, lons: Doubles, attributes: cf.Attributes
) -> Iterator[netCDF4.Dataset]:
    """`path` appears only if the block succeeds."""
    with replacing(path) as partial, netCDF4.Dataset(partial, "w") as file:
        file.setncatts(cf.CONVENTIONS | {key: text for key, text in attributes.items() if text})
        file.history = f"Written by no2fill {version('no2fill')}"
        seconds = np.array([(time - days.midnight(days.ORIGIN)).total_seconds() for time in times])
        time_attributes = cf.TIME | {"units": f"seconds since {days.ORIGIN}"}
        for name, values in (("time", seconds), ("lat", lats), ("lon", lons)):
            file.createDimension(name, len(values))
            axis = file.createVariable(name, "f8", (name,))
            axis.setncatts(cf.AXES.get(name, time_attributes))
            axis[:] = values
        file.createVariable("crs", "i4").setncatts(cf.grid_mapping())
        for name, kind in _TYPES.items():
            file.createVariable(
                name,
                kind,
                ("time", "lat", "lon"),
                compression="zlib",
                complevel=1,
                chunksizes=(1, len(lats), len(lons)),
                fill_value=np.nan if kind == "f4" else None,
            ).setncatts(cf.VARIABLES[name])
        yield file


def write_maps(file: netCDF4.Dataset, steps: int | slice, maps: Maps) -> None:
    for name, values in zip(_TYPES, (maps.no2, maps.sigma, maps.observed), strict=True):
        file[name][steps] = values
