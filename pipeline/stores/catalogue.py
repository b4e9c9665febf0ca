"""The database's record of inputs, downloads, the polls' progress and what the home holds."""

import json
from collections.abc import Iterable, Sequence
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
                    revision bigint, satellite text, options jsonb, pixels jsonb, days date[])
            ), registered as (
                insert into no2.granules
                    (id, name, state, kind, revision, satellite, options, pixels)
                select id, name, 'accepted', kind, revision, satellite, options, pixels from new
                on conflict (id) do update set
                    (name, state, reason, kind, revision, satellite, options, pixels) =
                    (excluded.name, 'accepted', null, excluded.kind, excluded.revision,
                        excluded.satellite, excluded.options, excluded.pixels)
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
    connection: Connection, contents: Contents, first: date = date.min, last: date = date.max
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
    applied = contents.screening.model_dump(include=None if has_granules else {"quantity"})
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


def record_contents(connection: Connection, contents: Contents | None) -> None:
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
            "screening": contents and applied_screening(connection, contents),
        },
    )


def generation(connection: Connection) -> str | None:
    stored: str | None = connection.scalar(text("select generation from no2.home"))
    return stored


def set_generation(connection: Connection, value: str) -> None:
    connection.execute(text("update no2.home set generation = :value"), {"value": value})


def downloaded(
    connection: Connection, products: Iterable[str], or_refused: bool
) -> set[tuple[str, str]]:
    query = text("""
        select product, version from no2.downloads
        where product = any(:products) and (:or_refused or not refused)
    """)
    rows = connection.execute(query, {"products": list(products), "or_refused": or_refused})
    return {(row.product, row.version) for row in rows}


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
