"""Lists a home's zones, and its inputs, including those that were removed or refused."""

from sqlalchemy import text

from pipeline.core import days
from pipeline.core.text import aligned, as_percent
from pipeline.home.folder import Home
from pipeline.home.inputs import Entry, KeptInputs, short_id
from pipeline.stores import catalogue
from pipeline.stores.database import open_database


def input_lines(home: Home) -> list[str]:
    kept = KeptInputs(home)
    held = kept.ids()
    states = {
        "accepted": kept.entries(held),
        "removed": kept.removed.entries(kept.removed.ids() - held),
    }
    rows = [
        _row(state, entry)
        for state, entries in states.items()
        for entry in sorted(entries, key=lambda x: (x.days[:1], x.input.name))
    ]
    with open_database(home) as engine, engine.connect() as connection:
        refused = catalogue.refusals(connection)
    rows += [(short_id(x.id), "refused", "", "", f"{x.name}: {x.reason}") for x in refused]
    if not rows:
        return ["The home has no input yet."]
    return aligned([("ID", "STATE", "DAYS", "REVISION", "NAME"), *rows])


def _row(state: str, entry: Entry) -> tuple[str, ...]:
    kept = entry.input
    period = days.span(entry.days) if entry.days else "off the grid"
    return kept.short_id, state, period, kept.processor or str(kept.revision), kept.name


def zone_lines(home: Home) -> list[str]:
    query = text("""
        select name, share_on_grid, file,
            (select sum(cell) from no2.zone_covers c, unnest(km2) cell where c.name = z.name) as km2
        from no2.zones z order by name
    """)
    with open_database(home) as engine, engine.connect() as connection:
        rows = [
            (x.name, as_percent(x.share_on_grid), f"{x.km2:,.0f}", x.file)
            for x in connection.execute(query)
        ]
    if not rows:
        return ["The home has no zone yet; `no2fill zones load` adds some."]
    return aligned([("NAME", "ON GRID", "KM2 ON GRID", "FILE"), *rows])
