create type no2.sums as (
    name text,
    day date,
    observed_km2 double precision,
    filled_km2 double precision,
    observed_no2 double precision,
    filled_no2 double precision,
    observed_sigma double precision,
    filled_sigma double precision
);
comment on type no2.sums is
    'Internal: a day''s cells in a shape, each times its km2. A sigma is NaN if a cell has none.';

create function no2.area_sums(covers no2.cover[], first date, last date) returns setof no2.sums
language sql stable parallel safe set jit = off
begin atomic
    select c.name, d.day, sum(s.observed_km2), sum(s.filled_km2), sum(s.observed_no2),
        sum(s.filled_no2), sum(s.observed_sigma), sum(s.filled_sigma)
    from no2.days d, unnest(covers) c,
    lateral (select * from no2.blocks b where b.day = d.day and b.block = c.block offset 0) b,
    lateral (
        select coalesce(sum(km2) filter (where observed[cell]), 0) as observed_km2,
            coalesce(sum(km2) filter (where not observed[cell]), 0) as filled_km2,
            coalesce(sum(km2 * no2[cell]) filter (where observed[cell]), 0) as observed_no2,
            coalesce(sum(km2 * no2[cell]) filter (where not observed[cell]), 0) as filled_no2,
            coalesce(sum(km2 * sigma[cell]) filter (where observed[cell]), 0) as observed_sigma,
            coalesce(sum(km2 * sigma[cell]) filter (where not observed[cell]), 0) as filled_sigma
        from (select unnest(c.cells) as cell, unnest(c.km2) as km2) inside
    ) s
    where d.day between first and last
    group by 1, 2;
end;
comment on function no2.area_sums is 'Internal.';

create function no2.shared_share(km2 double precision, patch_km2 double precision)
returns double precision
language sql immutable parallel safe
return 0.02 + 0.98 * patch_km2 / (km2 + patch_km2);
comment on function no2.shared_share is
    'Internal: the mean correlation of the errors of two places in an area.';

create function no2.day_mean(s no2.sums, observed_only boolean)
returns table (
    km2 double precision, no2 double precision, sigma double precision,
    cell_sigma double precision, observed_share double precision
)
language sql immutable parallel safe
begin atomic
    select km2, ((s).observed_no2 + no2) / km2,
        sqrt((s).observed_sigma ^ 2 * no2.shared_share((s).observed_km2, 4000)
            + sigma ^ 2 * no2.shared_share((s).filled_km2, 40000)
            + 2 * (s).observed_sigma * sigma * no2.shared_share(km2, 4000)) / km2,
        ((s).observed_sigma + sigma) / km2,
        (s).observed_km2 / ((s).observed_km2 + (s).filled_km2)
    from (
        select nullif((s).observed_km2 + (s).filled_km2 * (not observed_only)::integer, 0) as km2,
            case when observed_only then 0 else (s).filled_no2 end as no2,
            case when observed_only then 0 else (s).filled_sigma end as sigma
    ) counted;
end;
comment on function no2.day_mean is 'Internal.';

create function no2.in_area(area geometry, first date, last date, observed_only boolean = false)
returns table (
    day date, no2 real, sigma real, observed_share real, share_on_grid real, provisional boolean
)
language sql stable parallel safe set jit = off
begin atomic
    select no2.check_period(first, last);
    with place as materialized (select * from no2.placed(area))
    select first + n, m.no2, nullif(m.sigma, 'NaN'), m.observed_share,
        (select share_on_grid from place), d.provisional
    from generate_series(0, last - first) n
    left join no2.days d on d.day = first + n
    left join no2.area_sums((select covers from place), first, last) s on s.day = first + n
    left join no2.day_mean(s, observed_only) m on true
    order by n;
end;
comment on function no2.in_area is
    'The mean over an area, each cell weighted by its true area inside: one row for each day from '
    'first to last, NULL where there is no map. no2 and sigma are columns in molecules/cm2, not '
    'surface concentrations. A geometry with no SRID is in longitude and latitude. observed_only '
    'leaves filled cells out.';
