"""The database's record of inputs, downloads, the polls' progress and what the home holds."""

import json
from collections.abc import Iterable, Mapping, Sequence
from datetime import date, datetime
from typing import Any

from sqlalchemy import Connection, Row, text

from pipeline.home.folder import Contents
from pipeline.home.inputs import Entry, Input
from pipeline.stores import queue


def gridded_inputs(connection: Connection) -> set[Input]:
    query = text("select * from no2.granules where kind = 'gridded' and state = 'accepted'")
    return {Input.model_validate(dict(row)) for row in connection.execute(query).mappings()}


def accepted_names(connection: Connection) -> dict[str, str]:
    """The keys are the inputs' ids."""
    query = text("select id, name from no2.granules where state = 'accepted'")
    return {row.id: row.name for row in connection.execute(query)}


def inputs_of(connection: Connection, days: Sequence[date]) -> dict[date, list[Input]]:
    query = text("""
        select d.day, g.* from no2.granule_days d join no2.granules g on g.id = d.granule
        where d.day = any(:days)
    """)
    inputs: dict[date, list[Input]] = {day: [] for day in days}
    for row in connection.execute(query, {"days": list(days)}).mappings():
        inputs[row["day"]].append(Input.model_validate(dict(row)))
    return inputs


def register(connection: Connection, entries: Sequence[Entry], cause: str | None = None) -> None:
    """Records inputs and queues their days, including any that they had under earlier options."""
    rows = [
        each.input.model_dump(exclude_none=True)
        | {"days": [*map(str, each.days)], "pixels": each.pixels or None}
        for each in entries
    ]
    affected = connection.execute(
        text("""
            with new as (
                select * from json_to_recordset(:rows) as (id text, name text, kind text,
                    revision bigint, satellite text, options jsonb, pixels jsonb, days date[],
                    orbit integer, processor text, original_checksum text)
            ), registered as (
                insert into no2.granules (id, name, state, kind, revision, satellite, options,
                    pixels, orbit, processor, original_checksum)
                select id, name, 'accepted', kind, revision, satellite, options,
                    pixels, orbit, processor, original_checksum
                from new
                on conflict (id) do update set (name, state, reason, kind, revision, satellite,
                    options, pixels, orbit, processor, original_checksum
                ) = (excluded.name, 'accepted', null, excluded.kind, excluded.revision,
                    excluded.satellite, excluded.options, excluded.pixels, excluded.orbit,
                    excluded.processor, excluded.original_checksum)
            ), linked as (
                insert into no2.granule_days select unnest(days), id from new on conflict do nothing
            ), unlinked as (
                delete from no2.granule_days using new where granule = id and day <> all(days)
                returning day, name
            )
            select unnest(days), name from new union all table unlinked
        """),
        {"rows": json.dumps(rows)},
    )
    queue.add(connection, [(day, cause or f"input {name}") for day, name in affected])


def unregister(connection: Connection, ids: Iterable[str]) -> None:
    """Marks those of the inputs that are still accepted as removed, and queues their days."""
    affected = connection.execute(
        text("""
            with removed as (
                update no2.granules set state = 'removed'
                where id = any(:ids) and state = 'accepted' returning id, name
            )
            delete from no2.granule_days using removed where granule = id returning day, name
        """),
        {"ids": list(ids)},
    )
    queue.add(connection, [(day, f"removed {name}") for day, name in affected])


def refusals(connection: Connection) -> Sequence[Row[Any]]:
    """Lists the refused files, latest first, except those that were since loaded after all."""
    query = text("""
        select id, name, reason, seen_at from no2.granules r
        where state = 'refused' and not exists (
            select from no2.granules where state <> 'refused' and checksum = r.checksum
        ) and not exists (
            select from no2.granules
            where state <> 'refused' and name = r.name and seen_at > r.seen_at
        )
        order by seen_at desc, name
    """)
    return connection.execute(query).all()


def applied_screening(
    connection: Connection,
    screening: Mapping[str, object],
    first: date = date.min,
    last: date = date.max,
) -> str:
    """Describes as JSON what a period's inputs were screened by. Only granules have flags."""
    query = text("""
        select exists (
            select from no2.granule_days d join no2.granules g on g.id = d.granule
            where (kind = 'gridded') = :is_gridded and day between :first and :last
        )
    """)
    has_gridded, has_granules = (
        connection.scalar(query, {"is_gridded": x, "first": first, "last": last})
        for x in (True, False)
    )
    applied = dict(screening) if has_granules else {"quantity": screening["quantity"]}
    if has_granules and has_gridded:
        applied["applies_to"] = "granules, not gridded files"
    return json.dumps(applied, separators=(",", ":"))


def refuse(connection: Connection, input_id: str, name: str, reason: str) -> None:
    """An input that was accepted under other options stays accepted."""
    connection.execute(
        text("""
            insert into no2.granules as g (id, name, state, reason)
            values (:id, :name, 'refused', :reason)
            on conflict (id) do update set (reason, seen_at) = (:reason, now())
            where g.state = 'refused' and g.reason <> :reason
        """),
        {"id": input_id, "name": name, "reason": reason},
    )


def record_contents(
    connection: Connection, contents: Contents | None, screening: str | None
) -> None:
    connection.execute(
        text("""
            update no2.home set (instrument, quantity, simulated, screening) =
                (:instrument, :quantity, :simulated, :screening)
            where (instrument, screening) is distinct from (:instrument, cast(:screening as jsonb))
        """),
        {
            "instrument": contents and contents.instrument,
            "quantity": contents and contents.screening.quantity,
            "simulated": contents and contents.simulated,
            "screening": screening,
        },
    )


def generation(connection: Connection) -> str | None:
    stored: str | None = connection.scalar(text("select generation from no2.home"))
    return stored


def set_generation(connection: Connection, value: str) -> None:
    connection.execute(text("update no2.home set generation = :value"), {"value": value})


def downloads(connection: Connection, products: Iterable[str]) -> dict[tuple[str, str], bool]:
    """Says, for each version of these products that has been fetched, whether it was refused."""
    query = text("select * from no2.downloads where product = any(:products)")
    rows = connection.execute(query, {"products": list(products)})
    return {(row.product, row.version): row.refused for row in rows}


def record_download(connection: Connection, product: str, version: str, refused: bool) -> None:
    connection.execute(
        text("""
            insert into no2.downloads values (:product, :version, :refused)
            on conflict (product, version) do update set refused = :refused
        """),
        {"product": product, "version": version, "refused": refused},
    )


def searched_until(connection: Connection) -> datetime | None:
    stored: datetime | None = connection.scalar(text("select searched_until from no2.home"))
    return stored


def advance_search(connection: Connection, until: datetime) -> None:
    query = text("update no2.home set searched_until = greatest(searched_until, :until)")
    connection.execute(query, {"until": until})


def polled_from(connection: Connection) -> datetime | None:
    stored: datetime | None = connection.scalar(text("select polled_from from no2.home"))
    return stored


def start_polling(connection: Connection, start: datetime, is_earliest: bool) -> None:
    """If `start` is the earliest, no later poll looks back beyond it."""
    query = text("update no2.home set searched_until = :start, polled_from = :earliest")
    connection.execute(query, {"start": start, "earliest": start if is_earliest else None})


def near_real_time_days(connection: Connection, since: date) -> dict[date, bool]:
    """Says, for each day with near-real-time orbits, whether offline ones have replaced all."""
    query = text("""
        select day, bool_and(exists (
            select from no2.granules
            where orbit = g.orbit and kind <> 'near-real-time' and state = 'accepted'
        )) as is_replaced
        from no2.granule_days d join no2.granules g on g.id = d.granule
        where day >= :since and kind = 'near-real-time' and orbit is not null group by day
    """)
    return {row.day: row.is_replaced for row in connection.execute(query, {"since": since})}


def days_with_inputs(connection: Connection, first: date, last: date) -> set[date]:
    query = text("select distinct day from no2.granule_days where day between :first and :last")
    return set(connection.scalars(query, {"first": first, "last": last}))


def processor_days(
    connection: Connection, days: Sequence[date] | None = None
) -> dict[str, list[date]]:
    """Gives the first and the last day of each processor version, among these days or all."""
    query = text("""
        select version, min(day), max(day) from no2.days, unnest(processor_versions) version
        where :days is null or day = any(cast(:days as date[])) group by version
    """)
    rows = connection.execute(query, {"days": None if days is None else list(days)})
    return {version: span for version, *span in rows}
