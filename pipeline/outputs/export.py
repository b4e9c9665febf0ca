"""Published maps as a cloud-optimised GeoTIFF or CF netCDF."""

from datetime import date
from pathlib import Path

import numpy as np
import rasterio
from sqlalchemy import Connection

from models.interface import Maps, Measurements
from pipeline import cf, days
from pipeline.database.published import mapped_days, no_map, read_day
from pipeline.files import replacing
from pipeline.grid import CRS
from pipeline.home import Home
from pipeline.outputs import netcdf_writer


def export_geotiff(connection: Connection, home: Home, day: date, path: Path) -> None:
    published, grid = read_day(connection, home.grid, day), home.grid
    bands = np.stack([published.maps.no2, published.maps.sigma, published.maps.observed])
    profile = {"count": 3, "height": grid.rows, "width": grid.columns, "dtype": "float32"}
    with (
        replacing(path) as partial,
        rasterio.open(
            partial,
            "w",
            "COG",
            crs=CRS,
            transform=grid.transform,
            nodata=np.nan,
            compress="deflate",
            resampling="average",
            **profile,
        ) as raster,
    ):
        raster.write(bands)
        raster.descriptions = ("no2", "sigma", "observed")
        raster.units = (cf.UNITS, cf.UNITS, "1")
        raster.update_tags(
            day=day,
            provisional=str(published.provisional).lower(),
            model=published.method.model,
            prior=published.method.prior or "none",
            **_description(home),
        )


def export_netcdf(connection: Connection, home: Home, first: date, last: date, path: Path) -> None:
    """One time step for each day of the period; a day with no map is empty."""
    # One snapshot, so that a publication in the meantime cannot mix old days with new.
    connection.execution_options(isolation_level="REPEATABLE READ")
    mapped = set(mapped_days(connection, first, last))
    if not mapped:
        raise no_map(connection, f"{first} to {last}")
    period, grid = days.between(first, last), home.grid
    nothing = Measurements.empty(grid.shape).no2
    times = [days.midnight(day) for day in period]
    with netcdf_writer.create(path, times, grid.lats, grid.lons, _description(home)) as file:
        provisional = file.createVariable("provisional", "i1", ("time",))
        provisional.long_name = "1 while late granules may still change the day's map"
        provisional[:] = 0
        model, prior = (file.createVariable(name, str, ("time",)) for name in ("model", "prior"))
        model.long_name, prior.long_name = "model that filled the day", "prior that it used"
        for step, day in enumerate(period):
            if day not in mapped:
                netcdf_writer.write(file, step, Maps(nothing, nothing, np.isfinite(nothing)))
                continue
            published = read_day(connection, grid, day)
            netcdf_writer.write(file, step, published.maps)
            provisional[step] = published.provisional
            model[step], prior[step] = published.method.model, published.method.prior or ""


def _description(home: Home) -> cf.Attributes:
    contents = home.record.contents
    return cf.describe(contents) if contents else {}
