"""Tests a granule against each thing that the reader assumes of the format."""

import re
from collections import Counter
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pyproj import Geod

from models.interface import UNIT_MOLECULES_CM2
from pipeline.core.findings import Finding, Findings
from pipeline.core.settings import Screening
from pipeline.read import gome2
from pipeline.read.formats import refusing_damage
from pipeline.read.gome2 import Granule
from pipeline.read.hdf5 import Hdf5, open_hdf5

_KNOWN_FORMATS = ("2", "3")
_NAME_TO_PIXEL = np.timedelta64(10, "m")
_MOST_UNUSABLE_SHARE = 0.05
_MOST_FLAGGED_SHARE = 0.5
# Metop-A's narrow swath has 40 x 40 km, and the others 80 x 40 km, more at the swath's edge.
_FOOTPRINT_KM2 = (1000, 8000)
_BACK_SCAN_SHARE = (0.2, 0.3)
# Of medians, in 1e15 molecules/cm2.
_COLUMNS = {"tropospheric": (-0.5, 30), "total": (0.5, 40)}
_ERRORS = (0.02, 20)
_LEAST_MEDIAN = 1e-3
_COMMONEST = 5


def examine(path: Path, screening: Screening) -> Findings:
    with refusing_damage(), open_hdf5(path) as file:
        granule = gome2.read_granule(path, screening)
        if not len(granule.footprints):
            yield Finding("FAIL", "pixels", "it has none")
            return
        yield from _header(file, granule, path.name)
        yield from _geometry(file, granule)
        yield from _screening(file, granule)
        yield from _values(file, granule, screening)


def plausible_columns(no2: NDArray[np.floating], quantity: str) -> Finding:
    values = no2[np.isfinite(no2)] / UNIT_MOLECULES_CM2
    if not values.size:
        return Finding("note", "values", "there is no clear pixel to judge; try another file")
    (least, most), (low, median, high) = _COLUMNS[quantity], np.percentile(values, [1, 50, 99])
    return Finding.of(
        least <= median <= most and np.median(abs(values)) > _LEAST_MEDIAN,
        "values",
        f"median {median:.3g}, and 98% from {low:.3g} to {high:.3g}, in 1e15 molecules/cm2; a "
        f"{quantity} column's median is {least:g} to {most:g}, and not 0",
    )


def _header(file: Hdf5, granule: Granule, name: str) -> Findings:
    yield Finding("ok", "product", f"{granule.instrument}, {granule.kind}, rev. {granule.revision}")
    version = file.text(gome2.HEADER, "ProductFormatVersion")
    yield Finding.of(
        version[0] in _KNOWN_FORMATS, "format", f"version {version}; 2 and 3 are known"
    )
    in_header = gome2.satellite("", file)
    if granule.satellite is None:
        yield Finding("note", "satellite", "neither its name nor its header says which")
    else:
        words = f"{granule.satellite}; its header names {in_header or 'none to compare'}"
        yield Finding.of(in_header in (None, granule.satellite), "satellite", words)
    start = granule.footprints.time.min().astype("datetime64[s]")
    words = f"counted in days from 1950, its first pixel is of {start}"
    if stamp := re.search(r"_(\d{4}[01]\d[0-3]\d)(\d{6})_", name):
        named = np.datetime64(datetime.fromisoformat("T".join(stamp.groups())), "s")
        yield Finding.of(abs(named - start) < _NAME_TO_PIXEL, "time", f"{words}; its name, {named}")
    else:
        yield Finding("note", "time", f"{words}; its name has no time to compare")


def _geometry(file: Hdf5, granule: Granule) -> Findings:
    pixels, earth = sum(granule.counts.values()), Geod(ellps="WGS84")
    unusable = 1 - len(granule.footprints) / pixels
    words = f"{1 - unusable:.0%} of pixels have a time, and are convex in the order {gome2.RING}"
    yield Finding.of(unusable <= _MOST_UNUSABLE_SHARE, "corners", words)
    corners = zip(granule.footprints.lon, granule.footprints.lat, strict=True)
    km2 = np.median([abs(earth.polygon_area_perimeter(*ring)[0]) / 1e6 for ring in corners])
    words = f"the median is {km2:.0f} km2; 80 x 40 km is 3200"
    yield Finding.of(_FOOTPRINT_KM2[0] <= km2 <= _FOOTPRINT_KM2[1], "footprints", words)
    scan = file.read("GEOLOCATION/IndexInScan")
    share = np.mean(scan == gome2.BACK_SCAN)
    words = f"IndexInScan is {_commonest(scan)}; {gome2.BACK_SCAN} should be a quarter"
    yield Finding.of(_BACK_SCAN_SHARE[0] <= share <= _BACK_SCAN_SHARE[1], "back scan", words)


def _screening(file: Hdf5, granule: Granule) -> Findings:
    cloud, counts = file.read("CLOUD_PROPERTIES/CloudFraction"), granule.counts
    outside = np.mean(~((cloud >= 0) & (cloud <= 1)))
    words = f"{1 - outside:.0%} are from 0 to 1"
    yield Finding.of(not (cloud > 1.01).any() and outside < 1, "cloud fraction", words)  # noqa: PLR2004
    flagged, passed = counts["quality flags"], counts["passed"]
    words = (
        f"NO2's are {_commonest(gome2.no2_quality_flags(file))}; they reject {flagged} of "
        f"{flagged + passed} clear pixels, and should reject few"
    )
    yield Finding.of(flagged <= _MOST_FLAGGED_SHARE * (flagged + passed), "quality flags", words)
    if gome2.TROPOSPHERIC_FLAG in file:
        found = _commonest(file.read(gome2.TROPOSPHERIC_FLAG))
        yield Finding("note", "NO2Tropo_Flag", f"{found}; the meaning of its bits is unconfirmed")
    yield Finding("ok", "screening", ", ".join(f"{x}: {count}" for x, count in counts.items()))


def _values(file: Hdf5, granule: Granule, screening: Screening) -> Findings:
    name, footprints = gome2.COLUMNS[screening.quantity], granule.footprints
    unit = file.text(name, "Unit")
    yield Finding(
        "ok" if unit else "note", "unit", f"{name} states {unit!r}; read as molecules/cm2"
    )
    values = footprints.no2[np.isfinite(footprints.no2)]
    yield plausible_columns(values, screening.quantity)
    if values.size:
        # A number that stands for "missing" repeats, and a retrieved one does not.
        commonest, repeats = Counter(values.tolist()).most_common(1)[0]
        is_hidden = repeats > max(_COMMONEST, _MOST_UNUSABLE_SHARE * values.size)
        words = f"{file.number(name, 'FillValue', -1):g} is masked"
        words += f", but {commonest:g} is in {repeats} pixels that passed" * is_hidden
        yield Finding.of(not is_hidden, "fill value", words)
    errors = footprints.sigma[np.isfinite(footprints.no2 + footprints.sigma)] / UNIT_MOLECULES_CM2
    if errors.size:
        words = f"median {np.median(errors):.3g}e15; read rightly, {_ERRORS[0]} to {_ERRORS[1]}e15"
        yield Finding.of(_ERRORS[0] <= np.median(errors) <= _ERRORS[1], "errors", words)
    else:
        yield Finding("note", "errors", "no pixel that passed has one")


def _commonest(values: NDArray[Any]) -> str:
    counts = Counter(values.ravel().tolist()).most_common(_COMMONEST)
    return ", ".join(f"{value:g} ({count / values.size:.0%})" for value, count in sorted(counts))
