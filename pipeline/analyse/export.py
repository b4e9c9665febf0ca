"""Published maps as a cloud-optimised GeoTIFF or CF netCDF."""

import logging
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from pathlib import Path

import numpy as np
import rasterio
from sqlalchemy import Connection

from models.interface import Maps
from pipeline.analyse.netcdf_output import create_netcdf, write_maps
from pipeline.core import days
from pipeline.core.files import replacing
from pipeline.core.grid import CRS
from pipeline.home.folder import Home
from pipeline.publish.maps import mapped_days, no_map, read_day
from pipeline.read import instruments
from pipeline.stores import catalogue, cf

_TEXTS = {
    "model": "model that filled the day",
    "prior": "prior that it used",
    "processor_versions": "versions of the processor that made the day's measurements",
}

logger = logging.getLogger(__name__)


def export_geotiff(connection: Connection, home: Home, day: date, path: Path) -> None:
    published, grid = read_day(connection, home.grid, day), home.grid
    bands = np.stack(list(vars(published.maps).values()))
    profile = {"count": len(bands), "height": grid.rows, "width": grid.columns, "dtype": "float32"}
    options = {"nodata": np.nan, "compress": "deflate", "resampling": "average"}
    # The file is made in memory, since GDAL can fail to write to a full disk and raise no error.
    with rasterio.MemoryFile() as memory:
        with memory.open("COG", crs=CRS, transform=grid.transform, **profile, **options) as raster:
            raster.write(bands)
            raster.descriptions = tuple(vars(published.maps))
            raster.units = [cf.VARIABLES[name]["units"] for name in cf.MAP_VARIABLES]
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
    times = [days.midnight(day) for day in period]
    description = _description(connection, home, first, last)
    with (
        create_netcdf(path, times, grid.lats, grid.lons, description) as file,
        ThreadPoolExecutor(1) as reader,
    ):
        # The next days are read while this one is compressed.
        maps = reader.map(lambda day: read_day(connection, grid, day), sorted(mapped), buffersize=2)
        provisional = file.createVariable("provisional", "i1", ("time",))
        provisional.long_name = "1 while late or offline granules may still change the day's map"
        provisional[:] = 0
        model, prior, processors = (file.createVariable(name, str, ("time",)) for name in _TEXTS)
        for name, long_name in _TEXTS.items():
            file[name].long_name = long_name
        for step, day in enumerate(period):
            if day not in mapped:
                write_maps(file, step, Maps.empty(grid.shape))
                continue
            published = next(maps)
            write_maps(file, step, published.maps)
            provisional[step] = published.provisional
            model[step], prior[step] = published.method.model, published.method.prior or ""
            processors[step] = ", ".join(published.processors)


def _description(connection: Connection, home: Home, first: date, last: date) -> cf.Attributes:
    """A step between processor versions is logged too, since few read a file's attributes."""
    if (contents := home.record.contents) is None:
        return {}
    versions = catalogue.processor_days(connection, first, last)
    processors = instruments.describe_processors(contents.instrument, versions)
    if step := processors.get(instruments.PROCESSOR_STEP):
        logger.warning(step)
    applied = catalogue.applied_screening(
        connection, instruments.screening_of(contents), first, last
    )
    return instruments.describe(contents, applied) | processors
