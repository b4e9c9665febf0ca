"""Days whose maps are out of date. A day leaves in the transaction that publishes it."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date

from sqlalchemy import Connection, text


@dataclass(frozen=True)
class Method:
    model: str
    prior: str | None


@dataclass(frozen=True)
class Pending:
    day: date
    # None leaves the choice to the home's current model and prior.
    method: Method | None


def add(connection: Connection, days: Sequence[date], cause: str) -> None:
    """Queue the days, and the published ones that looked back on them."""
    connection.execute(
        text("""
            with changed as (select unnest(cast(:days as date[])) as day)
            insert into no2.pending as p (day, causes)
            select day, array[:cause] from (
                table changed
                union
                select d.day from changed c join no2.days d
                on d.day > c.day and d.history_days > 0 and d.day - d.history_days <= c.day
            ) affected
            on conflict (day) do update set causes = p.causes || excluded.causes
            where not p.causes @> excluded.causes
        """),
        {"days": list(days), "cause": cause},
    )


def pin(connection: Connection, day: date, method: Method, cause: str) -> None:
    """Queue a day to be made with this model and prior, whichever it had."""
    connection.execute(
        text("""
            insert into no2.pending as p values (:day, array[:cause], :model, :prior)
            on conflict (day) do update set
                causes = array_remove(p.causes, :cause) || array[:cause],
                model = :model, prior = :prior
        """),
        {"day": day, "cause": cause, "model": method.model, "prior": method.prior},
    )


def length(connection: Connection) -> int:
    return int(connection.scalar(text("select count(*) from no2.pending")))


def next_batch(connection: Connection, span_days: int) -> list[Pending]:
    """Oldest first, since later days may look back on them. A final day keeps its method."""
    rows = connection.execute(
        text("""
            select day, coalesce(p.model, d.model) as model,
                case when p.model is null then d.prior else p.prior end as prior
            from no2.pending p
            left join (select * from no2.days where not provisional) d using (day)
            where day < (select min(day) from no2.pending) + :span
            order by day
        """),
        {"span": span_days},
    )
    return [Pending(row.day, Method(row.model, row.prior) if row.model else None) for row in rows]


def take(connection: Connection, day: date) -> list[str]:
    """Remove a day, and return why it was queued."""
    query = text("delete from no2.pending where day = :day returning causes")
    return list(connection.scalar(query, {"day": day}) or [])
