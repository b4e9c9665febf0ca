"""The queue of days with outdated maps. A day leaves in the transaction that publishes it."""

from collections.abc import Callable, Sequence
from datetime import date
from itertools import groupby

from sqlalchemy import Connection, text

from pipeline.core.days import ORIGIN
from pipeline.home.journal import ModelAndPrior, Pending


def add(connection: Connection, changes: Sequence[tuple[date, str]]) -> None:
    """Queues each day with its cause, and the published days whose history includes it."""
    connection.execute(
        text("""
            with changed (day, cause) as (
                select * from unnest(cast(:days as date[]), cast(:causes as text[]))
            )
            insert into no2.pending as p (day, causes)
            select day, array_agg(cause order by cause) from (
                table changed
                union
                select d.day, cause from changed c join no2.days d
                on d.day > c.day and d.history_days > 0 and d.day - d.history_days <= c.day
            ) affected group by day
            on conflict (day) do update set causes = p.causes
                || array(select unnest(excluded.causes) except select unnest(p.causes) order by 1)
        """),
        {"days": [day for day, _ in changes], "causes": [cause for _, cause in changes]},
    )


def pin(connection: Connection, day: date, method: ModelAndPrior, cause: str) -> None:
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


def batches(
    connection: Connection, span_days: int, current: Callable[[], ModelAndPrior]
) -> list[list[Pending]]:
    """Batches go oldest first, since later days depend on earlier. A final day keeps its method.

    Spans count from a fixed origin, as the Zarr store's chunks do, so no chunk is written twice.
    """
    rows = connection.execute(
        text("""
            select day, coalesce(p.model, d.model) as model,
                case when p.model is null then d.prior else p.prior end as prior
            from no2.pending p
            left join (select * from no2.days where not provisional) d using (day)
            order by day
        """)
    ).all()
    if not rows:
        return []
    usual = current()
    pending = [Pending(x.day, ModelAndPrior(x.model, x.prior) if x.model else usual) for x in rows]
    if (pending[-1].day - pending[0].day).days < span_days:
        return [pending]
    return [list(x) for _, x in groupby(pending, lambda x: (x.day - ORIGIN).days // span_days)]


def take(connection: Connection, day: date) -> list[str]:
    """Remove a day, and return why it was queued."""
    query = text("delete from no2.pending where day = :day returning causes")
    return list(connection.scalar(query, {"day": day}) or [])
