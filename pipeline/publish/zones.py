"""Adds and removes zones, and keeps the database's zones in line with `zones.json`."""

from collections.abc import Iterable, Mapping

from sqlalchemy import Connection, Engine, text

from pipeline.core.errors import BadInputError, HomeError
from pipeline.home.folder import Home
from pipeline.home.zone_file import ZONE_FILE, Zone, read_zone_file, write_zone_file

# A zone with less than this share on the grid is not ranked among the others.
MOSTLY_ON_GRID = 0.5

# Formats keep different numbers of decimals. This is about a metre.
_SAME_DEGREES = 1e-5


def add(
    engine: Engine, home: Home, shapes: Mapping[str, bytes], replace: bool, file: str = ""
) -> list[str]:
    """Returns the names that were left out for being off the grid."""
    zones = {name: Zone(file=file, shape=shape) for name, shape in shapes.items()}
    with home.writer_lock(), engine.begin() as connection:
        kept = _kept(connection, home)
        changed = [name for name, x in zones.items() if not _is_same(kept.get(name, x), x)]
        if changed and not replace:
            raise BadInputError(
                f"the zone {changed[0]!r} exists with another shape; pass --replace, or rename it"
            )
        _refuse_long_edges(connection, shapes)
        off_grid = _sync_database(connection, kept | zones)
        if len(off_grid) == len(zones):
            raise BadInputError(
                f"none of its shapes is on the grid ({home.grid}); check its CRS, and that "
                "longitude comes first"
            )
        kept |= {name: zone for name, zone in zones.items() if name not in off_grid}
        _sync_database(connection, kept)
        write_zone_file(home, kept)
    return off_grid


def mostly_off_grid(connection: Connection, names: Iterable[str]) -> dict[str, float]:
    """Gives the share on the grid of each of these zones that is mostly off it."""
    query = text("""
        select name, share_on_grid from no2.zones
        where name = any(:names) and share_on_grid < :least order by name
    """)
    rows = connection.execute(query, {"names": list(names), "least": MOSTLY_ON_GRID})
    return {row.name: row.share_on_grid for row in rows}


def _is_same(one: Zone, other: Zone) -> bool:
    """Formats differ in the direction and the start of rings, and in how they group polygons."""
    if one.shape == other.shape:
        return True
    import shapely  # noqa: PLC0415

    a, b = (
        shapely.union_all(shapely.make_valid(shapely.from_wkb(x.shape), method="structure"))
        for x in (one, other)
    )
    return bool(a.buffer(_SAME_DEGREES).covers(b) and b.buffer(_SAME_DEGREES).covers(a))


def _refuse_long_edges(connection: Connection, shapes: Mapping[str, bytes]) -> None:
    query = text("""
        select name from unnest(cast(:names as text[]), cast(:shapes as bytea[])) z (name, shape)
        where no2.has_long_edge(no2.unwrapped(st_geomfromwkb(shape)))
    """)
    if name := connection.scalar(query, {"names": [*shapes], "shapes": [*shapes.values()]}):
        raise BadInputError(
            f"an edge of {name!r} could run either way round the Earth; add corners along it, so "
            "that none is over 180 degrees from the next"
        )


def remove(engine: Engine, home: Home, names: Iterable[str]) -> None:
    with home.writer_lock(), engine.begin() as connection:
        kept = _kept(connection, home)
        for name in set(names):
            if kept.pop(name, None) is None:
                raise HomeError(f"there is no zone named {name!r}; no2.zones lists them")
        _sync_database(connection, kept)
        write_zone_file(home, kept)


def restore(connection: Connection, home: Home, rewrite: bool = False) -> None:
    """Makes the database's zones match the home's. Call this under the writer lock."""
    kept = _kept(connection, home)
    if rewrite:
        _sync_database(connection, {})
    _sync_database(connection, kept)


def _kept(connection: Connection, home: Home) -> dict[str, Zone]:
    """Reads the zone file, after restoring it from the database if it is lost."""
    if not (home.path / ZONE_FILE).exists():
        rows = connection.execute(text("select name, file, st_asbinary(geom) from no2.zones"))
        if held := {name: Zone(file=file, shape=bytes(shape)) for name, file, shape in rows}:
            write_zone_file(home, held)
    return read_zone_file(home)


def _sync_database(connection: Connection, zones: Mapping[str, Zone]) -> list[str]:
    """Makes the database hold exactly these zones, except those off the grid, which it returns."""
    held = {
        x.name: x.source for x in connection.execute(text("select name, source from no2.zones"))
    }
    wanted = {name: zone.checksum for name, zone in zones.items()}
    if outdated := [name for name, source in held.items() if wanted.get(name) != source]:
        query = text("delete from no2.zones where name = any(:names)")
        connection.execute(query, {"names": outdated})
    new = [name for name, source in wanted.items() if held.get(name) != source]
    off_grid = [name for name in new if not _insert(connection, name, zones[name])]
    if new:
        query = text("select no2.sum_zones('-infinity', 'infinity', :names)")
        connection.execute(query, {"names": new})
    return off_grid


def _insert(connection: Connection, name: str, zone: Zone) -> bool:
    """A zone that was loaded before long edges were refused keeps them, as straight lines."""
    query = text("""
        with placed as materialized (
            select geom, array(select no2.covers(geom, :name)) as covers
            from no2.as_shape(st_segmentize(no2.unwrapped(st_geomfromwkb(:shape)), 180)) geom
        ), zone as (
            insert into no2.zones
            select :name, geom, no2.share_on_grid(geom, covers), :file, :source
            from placed where cardinality(covers) > 0
        )
        insert into no2.zone_covers select c.* from placed, unnest(covers) c
    """)
    values = {"name": name, "source": zone.checksum} | zone.model_dump()
    return bool(connection.execute(query, values).rowcount)
