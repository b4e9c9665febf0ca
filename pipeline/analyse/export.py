"""Published maps, their means and their anomalies, as cloud-optimised GeoTIFF or CF netCDF."""

from collections.abc import Mapping, Sequence
from datetime import date
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
from numpy.typing import NDArray
from sqlalchemy import Connection, text

from models.interface import Maps
from pipeline.analyse.means import Anomaly, Averaging, MeanMap
from pipeline.core import days
from pipeline.core.files import replacing
from pipeline.core.grid import CRS, Grid
from pipeline.core.periods import Period
from pipeline.home.folder import Home
from pipeline.publish.maps import read_day
from pipeline.read import instruments
from pipeline.stores import catalogue, cf

_TEXTS = {
    "model": "model that filled the day",
    "prior": "prior that it used",
    "processor_versions": "versions of the processor that made the day's measurements",
}


def export_geotiff(connection: Connection, home: Home, day: date, path: Path) -> None:
    published = read_day(connection, home.grid, day)
    tags = {
        "day": day,
        "provisional": str(published.provisional).lower(),
        "model": published.method.model,
        "prior": published.method.prior or "none",
    }
    description = _description(connection, home, day, day, [day])
    Averaging(with_provisional=True).check(connection, home, Period(day, day))
    _write_geotiff(path, home.grid, vars(published.maps), tags | description)


def export_mean(
    connection: Connection, home: Home, period: Period, path: Path, averaging: Averaging
) -> None:
    averaging.check(connection, home, period)
    mean = MeanMap.read(connection, home.grid, period.days, averaging)
    tags = _tags_of_means(connection, home, averaging, period)
    tags["title"] = f"Mean NO2 column, {period.in_words}"
    _write_geotiff(path, home.grid, vars(mean), tags)


def export_anomaly(
    connection: Connection,
    home: Home,
    periods: tuple[Period, Period],
    path: Path,
    averaging: Averaging,
) -> None:
    period, against = periods
    anomaly = Anomaly.between(connection, home, periods, averaging)
    bands = {
        "no2_anomaly": anomaly.no2,
        "sigma": anomaly.sigma,
        "mean": anomaly.mean.no2,
        "baseline_mean": anomaly.baseline.no2,
        "days_observed": anomaly.mean.days_observed,
        "baseline_days_observed": anomaly.baseline.days_observed,
    }
    tags = _tags_of_means(connection, home, averaging, period, against) | {"against": against}
    tags["title"] = f"Anomaly of the mean NO2 column, {period} against {against}"
    _write_geotiff(path, home.grid, bands, tags)


def _write_geotiff(
    path: Path, grid: Grid, bands: Mapping[str, NDArray[Any]], tags: cf.Attributes
) -> None:
    profile = {"count": len(bands), "height": grid.rows, "width": grid.columns, "dtype": "float32"}
    options = {"nodata": np.nan, "compress": "deflate", "resampling": "average"}
    # The file is made in memory, since GDAL can fail to write to a full disk and raise no error.
    with rasterio.MemoryFile() as memory:
        with memory.open("COG", crs=CRS, transform=grid.transform, **profile, **options) as raster:
            raster.write(np.stack(list(bands.values())))
            raster.descriptions = tuple(bands)
            raster.units = [_unit(name) for name in bands]
            raster.update_tags(**tags)
        with replacing(path) as partial:
            partial.write_bytes(memory.read())


def _unit(band: str) -> str:
    return "days" if "days" in band else "1" if band == "observed" else cf.UNITS


def _tags_of_means(
    connection: Connection, home: Home, averaging: Averaging, *periods: Period
) -> cf.Attributes:
    """The time coverage is what tells `ingest` that the file is no day's measurement."""
    counted = [day for each in periods for day in averaging.days_in(connection, each)]
    first, last = min(x.first for x in periods), max(x.last for x in periods)
    query = text("select * from no2.days where day = any(:days)")
    rows = connection.execute(query, {"days": counted}).all()
    return _description(connection, home, first, last, counted) | {
        "period": periods[0],
        "first_day": periods[0].first,
        "last_day": periods[0].last,
        "time_coverage_start": days.midnight(first).isoformat(),
        "time_coverage_end": days.midnight(last + days.ONE_DAY).isoformat(),
        "provisional": str(any(row.provisional for row in rows)).lower(),
        "observed_only": str(averaging.observed_only).lower(),
        "model": ", ".join(sorted({row.model for row in rows})),
    }


def export_netcdf(connection: Connection, home: Home, first: date, last: date, path: Path) -> None:
    """The file has a time step for each day of the period. A day with no map is empty."""
    # A GeoTIFF should not wait for the two HDF5 libraries to be imported.
    from pipeline.analyse.netcdf_output import describe, write_netcdf  # noqa: PLC0415

    mapped = set(Averaging(with_provisional=True).check(connection, home, Period(first, last)))
    period, grid = days.between(first, last), home.grid
    times = [days.midnight(day) for day in period]
    description = _description(connection, home, first, last, period)
    empty = Maps.empty(grid.shape)
    maps = (read_day(connection, grid, day).maps if day in mapped else empty for day in period)
    query = text("""
        select day, provisional, model, coalesce(prior, '') as prior,
            array_to_string(processor_versions, ', ') as processor_versions
        from no2.days where day between :first and :last
    """)
    with write_netcdf(path, times, (grid.lats, grid.lons), maps) as file:
        describe(file, description)
        provisional = file.createVariable("provisional", "i1", ("time",))
        provisional.long_name = "1 while late or offline granules may still change the day's map"
        provisional[:] = 0
        for name, long_name in _TEXTS.items():
            file.createVariable(name, str, ("time",)).long_name = long_name
        for row in connection.execute(query, {"first": first, "last": last}):
            for name in ("provisional", *_TEXTS):
                file[name][(row.day - first).days] = getattr(row, name)


def _description(
    connection: Connection, home: Home, first: date, last: date, counted: Sequence[date]
) -> cf.Attributes:
    if (contents := home.record.contents) is None:
        return {}
    versions = catalogue.processor_days(connection, counted)
    applied = catalogue.applied_screening(
        connection, instruments.screening_of(contents), first, last
    )
    processors = instruments.describe_processors(contents.instrument, versions)
    return instruments.describe(contents, applied) | processors
