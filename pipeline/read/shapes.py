"""Named polygons, and circles around named points, from GeoJSON, GeoPackage, shapefiles and CSV."""

import json
import re
import unicodedata
import warnings
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import pyogrio
import shapely
from pyogrio.errors import DataLayerError, DataSourceError
from pyproj import CRS, Geod, Transformer
from pyproj.exceptions import ProjError

from pipeline.core import grid
from pipeline.core.errors import BadInputError
from pipeline.read import places

LARGEST_BYTES = 2**28
MOST_ZONES = 10_000

_SHAPEFILE = "ESRI Shapefile"
_SHAPEFILE_PARTS = (".shp", ".shx", ".dbf")
_UTF8 = "UTF-8"
_DRIVERS = ("GeoJSON", "GPKG", _SHAPEFILE)
_NAME_FIELD = re.compile(r"(shape)?(name|nom)", re.IGNORECASE)
_EDGE_PARTS = 1000
_CIRCLE_CORNERS = 180
_TURN_DEGREES = 360


@dataclass(frozen=True)
class ZoneOptions:
    name_fields: Sequence[str] = ()
    layer: str | None = None
    crs: str | None = None
    encoding: str | None = None
    merge: bool = False
    radius_km: float | None = None


def read_zones(path: Path, options: ZoneOptions) -> dict[str, bytes]:
    """Gives each zone's name and its shape as well-known binary, in longitude and latitude."""
    if path.stat().st_size > LARGEST_BYTES:
        raise BadInputError(f"it is over the limit of {LARGEST_BYTES // 2**20} MB; simplify it")
    try:
        with warnings.catch_warnings(action="ignore"):
            read = _rows if path.suffix.lower() in places.SUFFIXES else _features
            names, shapes, crs = read(path.absolute(), options)
    except UnicodeDecodeError:
        raise BadInputError(
            f"its text is not {options.encoding or _UTF8}; save it as UTF-8, or for a CSV or a "
            "shapefile pass --encoding, such as cp1252 for French or cp1256 for Arabic"
        ) from None
    except (DataSourceError, DataLayerError, shapely.GEOSException, json.JSONDecodeError) as error:
        cause = str(error).replace(str(path.absolute()), path.name).split("; It might help")[0]
        raise BadInputError(
            f"it is no readable GeoJSON, GeoPackage, shapefile or CSV: {cause}"
        ) from None
    parts: dict[str, list[Any]] = {}
    shapes = _with_circles(names, _in_degrees(shapes, crs), options.radius_km)
    for number, (name, shape) in enumerate(zip(names, shapes, strict=True), 1):
        if shape is None or not shapely.make_valid(shape).area:
            raise BadInputError(f"feature {number}, {name!r}, is not a polygon or a point")
        parts.setdefault(name, []).append(shape)
    if not options.merge and (repeated := [name for name, each in parts.items() if each[1:]]):
        raise BadInputError(
            f"several features are named {repeated[0]!r}; pass --merge to make one zone of each "
            "name, or --name-field once for each of the fields that tell them apart"
        )
    return {
        name: (shapely.GeometryCollection(each) if each[1:] else each[0]).wkb
        for name, each in parts.items()
    }


def _rows(path: Path, options: ZoneOptions) -> tuple[list[str], Any, CRS]:
    found = places.read_places(path, options.name_fields, options.encoding)
    if not 0 < len(rows := list(islice(found, MOST_ZONES + 1))) <= MOST_ZONES:
        raise BadInputError(f"it must have 1 to {MOST_ZONES} rows under its header")
    names = [", ".join(_clean(x, number) for x in row[0]) for number, row in enumerate(rows, 1)]
    return names, shapely.points([row[1:] for row in rows]), _crs({"crs": grid.CRS}, options.crs)


def _with_circles(
    names: Sequence[str], shapes: Sequence[Any], radius_km: float | None
) -> list[Any]:
    are_points = (shapely.get_dimensions(shapes) == 0) & ~shapely.is_empty(shapes)
    if radius_km is None and are_points.any():
        raise BadInputError(
            f"{names[are_points.argmax()]!r} is a point; pass --radius-km, such as 15, to make a "
            "circle around each"
        )
    if radius_km is None:
        return list(shapes)
    if not are_points.any():
        raise BadInputError("it has no points, so leave --radius-km out")
    return [
        shapely.union_all([_circle(name, x, radius_km) for x in shapely.get_coordinates(shape)])
        if is_point
        else shape
        for name, shape, is_point in zip(names, shapes, are_points, strict=True)
    ]


def _circle(name: str, centre: grid.Doubles, radius_km: float) -> shapely.Polygon:
    """The radius is measured on the ellipsoid."""
    if abs(centre[1]) + radius_km / grid.KM_PER_DEGREE >= _TURN_DEGREES / 4:
        raise BadInputError(f"the circle around {name!r} would reach a pole")
    azimuths = np.linspace(0, _TURN_DEGREES, _CIRCLE_CORNERS, endpoint=False)
    lon, lat, metres = (np.full(_CIRCLE_CORNERS, x, float) for x in (*centre, 1000 * radius_km))
    lons, lats, _ = Geod(ellps="WGS84").fwd(lon, lat, azimuths, metres)
    return shapely.Polygon(np.column_stack([np.unwrap(lons, period=_TURN_DEGREES), lats]))


def _features(path: Path, options: ZoneOptions) -> tuple[list[str], Any, CRS]:
    source = _source(path)
    layers = [name for name, kind in pyogrio.list_layers(source) if kind]
    if options.layer not in layers and (options.layer or len(layers) != 1):
        raise BadInputError(f"pass --layer with one of its layers of shapes: {layers}")
    layer = options.layer or layers[0]
    about = pyogrio.read_info(source, layer=layer, encoding=options.encoding)
    if about["driver"] not in _DRIVERS:
        raise BadInputError(f"it is {about['driver']}, not GeoJSON, GeoPackage, a shapefile or CSV")
    if not 0 < about["features"] <= MOST_ZONES:
        raise BadInputError(f"it has {about['features']} features; 1 to {MOST_ZONES} are read")
    encoding = options.encoding
    if about["driver"] != _SHAPEFILE and encoding:
        raise BadInputError("only a shapefile or a CSV takes --encoding; save this file as UTF-8")
    # Only a .cpg file is believed. The mark in a .dbf says Latin-1 for any Windows code page.
    if about["driver"] == _SHAPEFILE and not (
        _members(path, ".cpg") and about["encoding"] == _UTF8
    ):
        encoding = encoding or _UTF8
        about = pyogrio.read_info(source, layer=layer, encoding=encoding)
    fields = _name_fields(about, options.name_fields)
    read, _, shapes, columns = pyogrio.raw.read(
        source, layer=layer, encoding=encoding, columns=fields, force_2d=True
    )
    by_field = dict(zip(read["fields"], columns, strict=True))
    parts = zip(*(by_field[field].tolist() for field in fields), strict=True)
    names = [", ".join(_clean(x, number) for x in each) for number, each in enumerate(parts, 1)]
    shapes = shapely.from_wkb(shapes, on_invalid="fix")
    if about["driver"] == "GeoJSON":
        _check_none_skipped(path, shapely.get_num_coordinates(shapes))
    return names, shapes, _crs(about, options.crs)


def _check_none_skipped(path: Path, corners_read: Sequence[int]) -> None:
    """GDAL passes over a feature, a polygon or a ring that it cannot make sense of."""

    def counting(member: dict[str, Any]) -> dict[str, Any]:
        return member | {"coordinates": _count_corners(member.get("coordinates", []))}

    content = json.loads(path.read_bytes(), object_hook=counting)
    features = content.get("features", [content])
    if len(features) > len(corners_read):
        unmarked = (
            n
            for n, x in enumerate(features, 1)
            if not isinstance(x, dict) or x.get("type") != "Feature"
        )
        raise BadInputError(
            f"only {len(corners_read)} of its {len(features)} features can be read; see that "
            f'feature {next(unmarked, 1)} and the others have "type": "Feature"'
        )
    for number, (feature, count) in enumerate(zip(features, corners_read, strict=False), 1):
        if isinstance(shape := feature.get("geometry"), dict):
            parts = (x for x in (shape, *shape.get("geometries", ())) if isinstance(x, dict))
            if count < sum(each["coordinates"] for each in parts):
                raise BadInputError(f"feature {number} has coordinates that cannot be read")


def _count_corners(nested: object) -> int:
    if isinstance(nested, list) and any(isinstance(each, list) for each in nested):
        return sum(map(_count_corners, nested))
    return int(nested != [])


def _source(path: Path) -> str:
    if _is_zip(path) and (count := len(_members(path, ".shp"))) != 1:
        raise BadInputError(f"it is a zip archive with {count} shapefiles, not one; unzip it")
    needed = _SHAPEFILE_PARTS if _is_zip(path) or path.suffix.lower() in _SHAPEFILE_PARTS else ()
    if lacking := [suffix for suffix in needed if not _members(path, suffix)]:
        raise BadInputError(f"the shapefile's {' and '.join(lacking)} file is missing")
    return f"/vsizip/{{{path}}}/{_members(path, '.shp')[0]}" if _is_zip(path) else str(path)


def _is_zip(path: Path) -> bool:
    return path.suffix.lower() == ".zip" and zipfile.is_zipfile(path)


def _members(path: Path, suffix: str) -> list[str]:
    """Lists a shapefile's parts with this suffix, in its archive or beside it."""
    if _is_zip(path):
        with zipfile.ZipFile(path) as archive:
            files = [PurePath(name) for name in archive.namelist()]
    else:
        files = [each for each in path.parent.iterdir() if each.stem == path.stem]
    return [str(x) for x in files if x.suffix.lower() == suffix and not x.name.startswith(".")]


def _name_fields(about: dict[str, Any], chosen: Sequence[str]) -> list[str]:
    fields: list[str] = about["fields"].tolist()
    if unknown := [name for name in chosen if name not in fields]:
        raise BadInputError(f"it has no field {unknown[0]!r}, only {fields}")
    texts = [name for name, kind in zip(fields, about["dtypes"], strict=True) if kind == "object"]
    likely = [*filter(_NAME_FIELD.fullmatch, texts)] or texts
    if not chosen and len(likely) != 1:
        raise BadInputError(f"pass --name-field with the field that names its zones: {fields}")
    return list(dict.fromkeys(chosen or likely))


def _crs(about: dict[str, Any], given: str | None) -> CRS:
    try:
        crs = CRS(given or about["crs"]) if given or about["crs"] else None
    except ProjError:
        raise BadInputError(f"the CRS {given or about['crs']!r} is unknown") from None
    if crs is None or not (crs.is_geographic or crs.is_projected):
        raise BadInputError("it states no CRS; pass --crs, such as EPSG:4326 or EPSG:26191")
    return crs


def _in_degrees(shapes: Any, crs: CRS) -> Any:
    if crs.is_projected:
        # An edge that is straight in its own CRS is curved in longitude and latitude.
        lengths = np.nan_to_num(shapely.length(shapes))
        shapes = shapely.segmentize(shapes, np.maximum(lengths / _EDGE_PARTS, 1e-9))
    project = Transformer.from_crs(crs, grid.CRS, always_xy=True).transform

    def continuous(x: grid.Doubles, y: grid.Doubles) -> tuple[grid.Doubles, grid.Doubles]:
        lon, lat = project(x, y)
        if not ((abs(lon) <= _TURN_DEGREES) & (abs(lat) <= _TURN_DEGREES / 4)).all():
            raise BadInputError(f"its coordinates cannot be in {crs.name}; pass its true --crs")
        return (np.unwrap(lon, period=_TURN_DEGREES) if crs.is_projected else lon), lat

    return [shapely.transform(shape, continuous, interleaved=False) for shape in shapes]


def _clean(name: object, number: int) -> str:
    is_missing = name is None or (isinstance(name, float) and np.isnan(name))
    text = " ".join(unicodedata.normalize("NFC", "" if is_missing else str(name)).split())
    if not text:
        raise BadInputError(f"feature {number} has no name")
    if any(unicodedata.category(character) == "Cc" for character in text):
        raise BadInputError(f"the name of feature {number}, {text!r}, has control characters")
    return text
