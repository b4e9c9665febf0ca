alter table no2.days add overpass_time timestamptz;
comment on column no2.days.overpass_time is
    'The mean time of the day''s measurements on the grid; NULL if its inputs state none.';

do $$
begin
    execute format('create or replace view no2.zone_days as %s order by z.name, calendar.day',
        rtrim(pg_get_viewdef('no2.zone_days'), ';'));
end
$$;

create function no2.mean_of(
    series no2.sums[], share_on_grid real, days_expected integer,
    with_provisional boolean, observed_only boolean)
returns no2.period_mean
language sql stable parallel safe
begin atomic
    select sum(km2 * m.no2) / sum(km2),
        no2.period_sigma((select e from no2.error_model e),
            sum(km2 * m.no2) / sum(km2), sum(km2 * cell_sigma) / sum(km2),
            sum(km2 * sigma) / sum(km2), sum((km2 * sigma) ^ 2) / sum(km2) ^ 2),
        days_expected, count(*), count(*) filter (where m.observed_share > 0),
        coalesce(sum(m.observed_share), 0) / days_expected, share_on_grid
    from unnest(series) s join no2.days d using (day), no2.day_mean(s, observed_only) m
    where with_provisional or not d.provisional;
end;
comment on function no2.mean_of(no2.sums[], real, integer, boolean, boolean) is
    'Internal: the mean of an area over any set of days.';

create or replace function no2.mean_of(
    series no2.sums[], share_on_grid real, first date, last date,
    with_provisional boolean, observed_only boolean)
returns no2.period_mean
language sql stable parallel safe
begin atomic
    select no2.check_period(first, last);
    select * from no2.mean_of(series, share_on_grid, last - first + 1, with_provisional, observed_only);
end;
comment on column no2.period_mean.observed_share is
    'The share of the period that was measured. A day that is not in the mean counts as unmeasured.';
