"""The analyst's jobs as a user would script them, with xarray on the Zarr store.

They weight whole cells, and take errors as independent, which is less work than no2fill does.

usage: python benchmarks/with_xarray.py JOB STORE ZONES_FILE OUT PERIOD [PERIOD...]
"""
# Each job imports only what it needs, as a script of its own would.
# ruff: noqa: PLC0415

import base64
import json
import sys
from io import BytesIO
from pathlib import Path

import numpy as np
import xarray as xr

job, store, zone_file, out, *periods = sys.argv[1:]
# Without Dask, these jobs are quicker.
maps = xr.open_zarr(store, chunks=None)
STEP = float(maps.lon[1] - maps.lon[0])
CORNER = (STEP, 0, float(maps.lon[0]) - STEP / 2, 0, -STEP, float(maps.lat[0]) + STEP / 2)


def load(*chosen: str) -> xr.Dataset:
    layers = maps[["no2", "no2_sigma", "observed"]]
    parts = [layers.sel(time=slice(each, each)).load() for each in chosen]
    return xr.concat(parts, "time") if parts[1:] else parts[0]


def mean_maps(days: xr.Dataset) -> list[xr.DataArray]:
    sigma = np.sqrt((days.no2_sigma**2).mean("time") / days.sizes["time"])
    return [days.no2.mean("time"), sigma, days.observed.sum("time")]


def anomaly_maps(days: xr.Dataset, others: xr.Dataset) -> list[xr.DataArray]:
    (one, sigma, _), (other, other_sigma, _) = mean_maps(days), mean_maps(others)
    return [one - other, np.hypot(sigma, other_sigma)]


def zone_means(days: xr.Dataset) -> xr.Dataset:
    from rasterio import Affine, features

    zones = json.loads(Path(zone_file).read_bytes())["features"]
    shape = maps.sizes["lat"], maps.sizes["lon"]
    masks = [features.rasterize([x["geometry"]], shape, transform=Affine(*CORNER)) for x in zones]
    weights = xr.DataArray(masks, dims=("zone", "lat", "lon")) * np.cos(np.radians(maps.lat))
    weights = (weights / weights.sum(["lat", "lon"])).astype("f4")
    return days.map(lambda layer: xr.dot(layer, weights, optimize=True))


def change(one: xr.Dataset, other: xr.Dataset) -> np.ndarray:
    from arch.bootstrap import CircularBlockBootstrap

    means = [
        CircularBlockBootstrap(7, each.no2.values, seed=0).apply(lambda x: x.mean(0), 1000)
        for each in (one, other)
    ]
    return np.percentile(means[0] / means[1], [2.5, 97.5], 0)


def write_geotiff(bands: list[xr.DataArray]) -> None:
    import rasterio

    size, transform = (*bands[0].shape[::-1], len(bands)), rasterio.Affine(*CORNER)
    with rasterio.open(out, "w", "COG", *size, "EPSG:4326", transform, "float32") as raster:
        raster.write(np.array(bands, "f4"))


def draw(layers: list[xr.DataArray], target: str | BytesIO) -> None:
    from matplotlib.figure import Figure

    is_map = "lat" in layers[0].dims
    figure = Figure((12, 5), layout="compressed")
    panels = figure.subplots(*(1, len(layers)) if is_map else (len(layers), 1), squeeze=False)
    for axes, layer in zip(panels.flat, layers, strict=True):
        (layer.plot.imshow if is_map else layer.plot.line)(ax=axes)
    figure.savefig(target, format="png")


def animate(days: xr.Dataset) -> None:
    from matplotlib.animation import PillowWriter
    from matplotlib.figure import Figure

    axes, writer = (figure := Figure((6.4, 6.4))).subplots(), PillowWriter(3)
    image = days.no2[0].plot.imshow(ax=axes, vmin=0, vmax=float(days.no2.quantile(0.998)))
    with writer.saving(figure, out, 100):
        for index, time in enumerate(days.time.values):
            image.set(data=days.no2[index], alpha=0.6 + 0.4 * days.observed[index].values)
            axes.set_title(str(time)[:10])
            writer.grab_frame()


def report(days: xr.Dataset, others: xr.Dataset) -> None:
    series, pictures = zone_means(days), (BytesIO(), BytesIO())
    table = series.mean("time").to_pandas()
    table["low"], table["high"] = change(series, zone_means(others))
    table["high_days"] = (series.no2 > 1.5 * series.no2.median("time")).sum("time")
    draw([days.no2.mean("time"), anomaly_maps(days, others)[0]], pictures[0])
    draw([series.no2[:, each] for each in table.no2.nlargest(4).index], pictures[1])
    encoded = (base64.b64encode(each.getvalue()).decode() for each in pictures)
    images = "".join(f'<img src="data:image/png;base64,{each}">' for each in encoded)
    Path(out).write_text(images + table.sort_values("no2").to_html())


first = load(periods[0])
match job:
    case "mean.tif":
        write_geotiff(mean_maps(first))
    case "anomaly.tif":
        write_geotiff(anomaly_maps(first, load(*periods[1:])))
    case "mean.png":
        draw(mean_maps(first), out)
    case "series.png":
        draw([zone_means(first).no2[:, 0]], out)
    case "days.gif":
        animate(first)
    case "periods":
        print(change(zone_means(first), zone_means(load(*periods[1:]))))
    case "weekends":
        by_zone = zone_means(first)
        is_weekend = by_zone.time.dt.dayofweek >= 5  # noqa: PLR2004
        print(change(by_zone.sel(time=is_weekend), by_zone.sel(time=~is_weekend)))
    case "bulletin.html":
        report(first, load(*periods[1:]))
