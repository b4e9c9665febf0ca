"""The record of inputs, and of what the Data Store has already given."""

import json
from collections.abc import Iterable, Sequence
from datetime import date, datetime

from sqlalchemy import Connection, text

from pipeline.archive import Entry, Input
from pipeline.database import queue
from pipeline.home import Contents


def find(connection: Connection, input_id: str) -> Input | None:
    query = text("select * from no2.granules where id = :id and state = 'accepted'")
    row = connection.execute(query, {"id": input_id}).mappings().first()
    return None if row is None else Input.model_validate(dict(row))


def inputs_by_day(connection: Connection, days: Sequence[date]) -> dict[date, list[Input]]:
    query = text("""
        select d.day, g.* from no2.granule_days d join no2.granules g on g.id = d.granule
        where d.day = any(:days)
    """)
    inputs: dict[date, list[Input]] = {day: [] for day in days}
    for row in connection.execute(query, {"days": list(days)}).mappings():
        inputs[row["day"]].append(Input.model_validate(dict(row)))
    return inputs


def register(connection: Connection, entry: Entry, cause: str | None = None) -> None:
    """Record an input and queue its days, those under its earlier options included."""
    kept = entry.input
    earlier = connection.scalars(
        text("""
            with registered as (
                insert into no2.granules
                    (id, name, state, kind, revision, satellite, options, pixels)
                values (:id, :name, 'accepted', :kind, :revision, :satellite, :options, :pixels)
                on conflict (id) do update set
                    (name, state, reason, kind, revision, satellite, options, pixels) =
                    (:name, 'accepted', null, :kind, :revision, :satellite, :options, :pixels)
            ), linked as (
                insert into no2.granule_days select unnest(cast(:days as date[])), :id
                on conflict do nothing
            )
            delete from no2.granule_days where granule = :id and day <> all(cast(:days as date[]))
            returning day
        """),
        kept.model_dump()
        | {
            "options": kept.options.model_dump_json(exclude_none=True),
            "pixels": json.dumps(entry.pixels) if entry.pixels else None,
            "days": entry.days,
        },
    ).all()
    queue.add(connection, [*earlier, *entry.days], cause or f"input {kept.name}")


def has_equal_rival(connection: Connection, entry: Entry) -> bool:
    query = text("""
        select exists (
            select from no2.granule_days d join no2.granules g on g.id = d.granule
            where d.day = any(cast(:days as date[])) and g.id <> :id
                and (g.kind, g.revision) = (:kind, :revision)
        )
    """)
    return bool(connection.scalar(query, entry.input.model_dump() | {"days": entry.days}))


def refuse(connection: Connection, input_id: str, name: str, reason: str) -> None:
    """An input that was accepted under other options stays accepted."""
    connection.execute(
        text("""
            insert into no2.granules as g (id, name, state, reason)
            values (:id, :name, 'refused', :reason)
            on conflict (id) do update set reason = :reason
            where g.state = 'refused' and g.reason <> :reason
        """),
        {"id": input_id, "name": name, "reason": reason},
    )


def record_contents(connection: Connection, contents: Contents) -> None:
    connection.execute(
        text("""
            update no2.home set (instrument, quantity, simulated, screening) =
                (:instrument, :quantity, :simulated, :screening)
            where screening is distinct from cast(:screening as jsonb)
        """),
        {
            "instrument": contents.instrument,
            "quantity": contents.screening.quantity,
            "simulated": contents.simulated,
            "screening": contents.screening.model_dump_json(),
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
