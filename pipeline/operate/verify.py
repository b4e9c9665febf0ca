"""Compares the home's files, Zarr and PostGIS, day by day. It changes nothing."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import date
from itertools import chain
from typing import Any

import numpy as np
from sqlalchemy import Connection, Engine, Row, text

from models.interface import Maps, Measurements, OnStep
from pipeline.core import days, workers
from pipeline.core.errors import HomeError
from pipeline.core.text import printable
from pipeline.fill.checksums import DayChecksum, basis, of_stored_days
from pipeline.fill.filler import with_history
from pipeline.home import journal, kept_models, priors
from pipeline.home.folder import Home
from pipeline.home.inputs import Entry, KeptInputs
from pipeline.home.journal import ModelAndPrior
from pipeline.home.zone_file import read_zone_file
from pipeline.publish.encoding import sigma_for_means
from pipeline.publish.maps import agree, read_cells
from pipeline.read import instruments
from pipeline.regrid.merge import measured_days
from pipeline.stores import catalogue
from pipeline.stores.map_store import MapStore, by_chunk
from pipeline.sync import unrecorded_inputs, unrecorded_removals

# Rounding differs between processors, so a moved home is not held to the last bit.
_TOLERANCE_MOLECULES_CM2 = 1e12


def inspect_files(connection: Connection, home: Home) -> tuple[list[Entry], list[str]]:
    """Returns the entries of the home's inputs, and a line for each file that is lost."""
    # The database is read first, since an input that arrives meanwhile reaches the home first.
    accepted, kept = catalogue.accepted_names(connection), KeptInputs(home)
    kept.check_owner()
    entries, removed = kept.entries(), kept.removed.ids()
    accepted = {key: name for key, name in accepted.items() if key not in removed}
    lost = [*_of_inputs(kept, entries, accepted), *_of_methods(home)]
    try:
        read_zone_file(home)
    except HomeError as error:
        lost.append(str(error))
    return entries, lost


def _of_inputs(kept: KeptInputs, entries: list[Entry], accepted: dict[str, str]) -> Iterator[str]:
    for entry in entries:
        accepted.pop(entry.input.id, None)
        if not kept.is_intact(entry.input):
            yield f"{kept.place(entry.input)} is missing or damaged"
    for name in sorted(accepted.values()):
        yield f"the input {name} is in the database, but not in {kept.folder}"


def _of_methods(home: Home) -> Iterator[str]:
    methods, models = set(journal.latest_methods(home).values()), kept_models.kept(home)
    for name in sorted({method.model for method in methods}):
        if name not in models or kept_models.model_name(models[name]) != printable(name):
            yield f"the model {name} is missing from models/, or damaged"
    for name in sorted(filter(None, {home.record.prior, *(method.prior for method in methods)})):
        try:
            is_intact = priors.name_of(priors.load(home, name)) == name
        except HomeError, OSError:
            is_intact = False
        if not is_intact:
            yield f"the prior {name} is missing from priors/, or damaged"


@dataclass
class Verification:
    """`lost` files need a backup. `faults`, each listed with its days, need only a rebuild."""

    lost: list[str]
    faults: dict[str, list[date]] = field(default_factory=dict)
    mapped_days: int = 0
    waiting: list[date] = field(default_factory=list)


def verify(engine: Engine, home: Home, on_step: OnStep) -> Verification:
    with engine.connect() as connection:
        entries, lost = inspect_files(connection, home)
        result, known = Verification(lost), {day for entry in entries for day in entry.days}
        known |= set(connection.scalars(text("select day from no2.days")))
    with home.writer_lock(), engine.connect() as connection:
        for entry in unrecorded_inputs(connection, home):
            result.faults[f"the database has not recorded {entry.input.name}"] = entry.days
        for name in (removals := unrecorded_removals(connection, home)).values():
            result.faults[f"the database still has the removed input {name}"] = []
    period = days.between(min(known), max(known)) if known and not (result.lost or removals) else []
    audit = _Audit(home, MapStore(home), journal.latest_methods(home), result)
    for batch in days.batches(period, home.grid.days_per_batch):
        # The lock is taken for a batch at a time, so that the service can go on in between.
        with home.writer_lock(), engine.connect() as connection:
            for day, fault in audit.batch(connection, batch):
                result.faults.setdefault(fault, []).append(day)
        on_step("Days", (batch[-1] - period[0]).days + 1, len(period))
    # Any fault in a day's cells shows in its month's sums too, and would be reported twice.
    if period and not result.faults and (wrong := _wrongly_summed_days(engine)):
        result.faults["the monthly sums in SQL differ from the maps"] = wrong
    return result


def _wrongly_summed_days(engine: Engine) -> list[date]:
    query = text("""
        select unnest(days) from no2.summed_months m
        where exists (
            select from no2.sums_of_month(m.month, m.days) fresh
            left join no2.month_sums stored on (stored.month, stored.block) = (m.month, fresh.block)
            where stored.observed is distinct from fresh.observed
                or stored is distinct from fresh and exists (
                    -- Older versions added the days in another order, which changes the rounding.
                    select from unnest(stored.no2 || stored.sigma || stored.variance,
                        fresh.no2 || fresh.sigma || fresh.variance) cells (one, other)
                    where one <> other and not abs(one - other) <= 1e-9 * abs(other))
        )
        order by 1
    """)
    with engine.connect() as connection:
        return list(connection.scalars(query))


@dataclass
class _Audit:
    home: Home
    maps: MapStore
    methods: dict[date, ModelAndPrior]
    result: Verification
    checksums: dict[date, DayChecksum] = field(default_factory=dict)
    # The store's checksums hold only until another run writes to it.
    writer: object = None

    def batch(self, connection: Connection, batch: Sequence[date]) -> Iterator[tuple[date, str]]:
        query = text("""
            select *, day in (select day from no2.pending) as is_pending
            from unnest(cast(:days as date[])) day left join no2.days using (day) order by day
        """)
        rows = connection.execute(query, {"days": list(batch)}).all()
        inputs, instrument = catalogue.inputs_of(connection, batch), instruments.of_home(self.home)
        regridded = workers.share_among_workers(
            lambda worker, some: worker.call(
                measured_days, self.home, {x: inputs[x] for x in some}, instrument
            ),
            days.batches(batch, math.ceil(len(batch) / workers.cores())),
        )
        try:
            self._read_checksums(with_history(batch, max(row.history_days or 0 for row in rows)))
            stored = self.maps.read_measured(batch[0], batch[-1])
            filled = self.maps.read_filled(batch[0], batch[-1])
        except HomeError:
            yield from ((day, "Zarr cannot be read") for day in batch)
            return
        for index, (row, cells) in enumerate(zip(rows, chain(*regridded), strict=True)):
            if row.is_pending:
                self.result.waiting.append(row.day)
                continue
            faults = [*_of_zarr(cells, stored[index], filled[index])]
            if row.model is not None:
                self.result.mapped_days += 1
                window = with_history([row.day], row.history_days)
                if basis(window, self.checksums, self.home.grid) != row.basis:
                    faults.append("the map is not from the measurements in Zarr")
                faults += self._of_database(connection, row, filled[index])
            elif filled[index].observed.any():
                faults.append("PostGIS lacks the map")
            yield from ((row.day, fault) for fault in faults)

    def _read_checksums(self, period: Sequence[date]) -> None:
        if self.writer != (writer := self.maps.attribute("writer")):
            self.checksums, self.writer = {}, writer
        for some in by_chunk(set(period) - set(self.checksums)):
            self.checksums |= of_stored_days(self.maps, some)

    def _of_database(self, connection: Connection, row: Row[Any], filled: Maps) -> Iterator[str]:
        published, for_means = read_cells(connection, self.home.grid, row.day)
        if np.isnan(published.no2).any():
            yield "PostGIS lacks tiles"
            return
        if not agree(published, filled, _TOLERANCE_MOLECULES_CM2):
            yield "PostGIS and Zarr differ"
        share, sigma = published.observed.mean(), sigma_for_means(published)
        is_whole = _zones_agree(connection, row.day) and math.isclose(share, row.observed_share)
        if not (is_whole and np.allclose(for_means, sigma, 0, _TOLERANCE_MOLECULES_CM2, True)):
            yield "the series in SQL differ from the map"
        if self.methods.get(row.day) != (method := ModelAndPrior(row.model, row.prior)):
            self.methods = journal.latest_methods(self.home)
        if self.methods.get(row.day) != method:
            yield "published.jsonl names another model or prior"


def _zones_agree(connection: Connection, day: date) -> bool:
    covers = "array(select c::no2.cover from no2.zone_covers c)"
    stored, fresh = (
        [row[2:] for row in connection.execute(text(f"{query} order by name"), {"day": day})]
        for query in (
            "select * from no2.zone_sums where day = :day",
            f"select * from no2.area_sums({covers}, :day, :day)",  # noqa: S608
        )
    )
    count = connection.scalar(text("select count(*) from no2.zones"))
    values = text("""
        select array(select v::text from no2.zone_values v where day = :day order by name)
            = array(select v::text from no2.fresh_zone_values v where day = :day order by name)
    """)
    if not connection.scalar(values, {"day": day}):
        return False
    return len(stored) == len(fresh) == count and np.allclose(stored, fresh, equal_nan=True)


def _of_zarr(regridded: Measurements, stored: Measurements, filled: Maps) -> Iterator[str]:
    if not agree(regridded, stored, _TOLERANCE_MOLECULES_CM2):
        yield "the measurements in Zarr are not those of the inputs"
    observed = np.isfinite(stored.no2)
    if (filled.observed != observed).any() or (filled.no2 != stored.no2)[observed].any():
        yield "the map in Zarr alters measured cells"
    elif (np.isfinite(filled.no2) != observed.any()).any():
        yield "the map in Zarr has holes, or no measurement"
