"""Tables that hold one map each, as QGIS and GDAL expect. A view cannot carry their constraints."""

from dataclasses import dataclass
from typing import Self

from psycopg2.errors import LockNotAvailable
from sqlalchemy import Connection, Engine, text
from sqlalchemy.exc import OperationalError

from pipeline.core.errors import HomeError
from pipeline.core.periods import Period
from pipeline.home.folder import Home

_BANDS = "Band 1, no2, and band 2, sigma: molecules/cm2, a column and not a surface concentration."
_OF_DAY = f"{_BANDS} Band 3, observed: 1 if measured, 0 if filled. Bands 4 and 5: best, best_sigma."
_OF_MEAN = f"{_BANDS} Bands 3 to 5: days observed, mapped and expected."


@dataclass(frozen=True)
class Layer:
    """A layer with no period shows the latest map. A table's name is made of dates alone."""

    period: Period | None = None

    @classmethod
    def parse(cls, period: str) -> Self:
        return cls(Period.parse(period))

    @property
    def is_mean(self) -> bool:
        return self.period is not None and not self.period.is_day

    @property
    def table(self) -> str:
        if self.period is None:
            return "latest_map"
        dates = str(self.period).replace("-", "_").replace("..", "_to_")
        return f"mean_{dates}" if self.is_mean else f"map_{dates}"

    def __str__(self) -> str:
        return str(self.period)


def add(engine: Engine, home: Home, layer: Layer) -> bool:
    """Returns whether the layer holds a map yet."""
    with home.writer_lock(), engine.begin() as connection:
        home.update(layers=sorted({*home.record.layers, str(layer)}))
        return _refresh(connection, layer)


def remove(engine: Engine, home: Home, layer: Layer) -> None:
    with home.writer_lock(), engine.begin() as connection:
        if str(layer) not in home.record.layers:
            raise HomeError(f"there is no layer for {layer}; raster_columns lists them")
        # Maps cannot be published while this waits for someone who has the layer open.
        connection.execute(text("set local lock_timeout = '10s'"))
        try:
            connection.execute(text(f"drop table if exists no2.{layer.table}"))
        except OperationalError as error:
            if isinstance(error.orig, LockNotAvailable):
                raise HomeError(
                    f"someone has no2.{layer.table} open; try again once it is closed"
                ) from None
            raise
        home.update(layers=[each for each in home.record.layers if each != str(layer)])


def refresh(connection: Connection, home: Home, rewrite: bool = False) -> None:
    for layer in (Layer(), *map(Layer.parse, home.record.layers)):
        _refresh(connection, layer, rewrite)


def _refresh(connection: Connection, layer: Layer, rewrite: bool = False) -> bool:
    table = f"no2.{layer.table}"
    if connection.scalar(text("select to_regclass(:table) is null"), {"table": table}):
        _create(connection, layer)
    latest = connection.scalar(text("select max(day) from no2.days"))
    values = vars(layer.period or Period(latest, latest)) | {"is_mean": layer.is_mean}
    state = connection.execute(
        text("""
            select md5(string_agg(concat(day, extract(epoch from updated_at), provisional,
                has_best), '' order by day)) as version, bool_or(provisional) as provisional
            from no2.days where day between :first and :last and not (:is_mean and provisional)
        """),
        values,
    ).one()
    if rewrite or state.version != connection.scalar(text(f"select version from {table}")):
        raster = "no2.mean_map(:first, :last)" if layer.is_mean else "no2.map(:first)"
        connection.execute(text(f"delete from {table}"))
        connection.execute(
            text(f"""
                insert into {table} select 1, :first, :last, :provisional, :version, {raster}
                where :version is not null
            """),
            values | state._asdict(),
        )
    return state.version is not None


def _create(connection: Connection, layer: Layer) -> None:
    table = f"no2.{layer.table}"
    holds = "The mean of a period''s final days" if layer.is_mean else "One day''s map"
    # PostGIS takes the constraints from a raster that the table holds.
    connection.execute(
        text(f"""
            create table {table} (rid integer primary key, first_day date, last_day date,
                provisional boolean, version text, rast raster not null);
            insert into {table} (rid, rast) values (1, no2.blank_map(5));
            select addrasterconstraints('no2'::name, '{layer.table}'::name, 'rast'::name);
            delete from {table};
            comment on table {table} is '{holds}, for QGIS and GDAL. Each run keeps it current.';
            comment on column {table}.rid is 'Always 1.';
            comment on column {table}.first_day is 'The first UTC day of its period.';
            comment on column {table}.last_day is 'The last UTC day of its period.';
            comment on column {table}.provisional is 'True while late granules may change it.';
            comment on column {table}.version is 'Internal.';
            comment on column {table}.rast is '{_OF_MEAN if layer.is_mean else _OF_DAY}';
        """)
    )
