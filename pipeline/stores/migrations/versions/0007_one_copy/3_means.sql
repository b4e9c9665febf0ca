create or replace function no2.cell_sums(
    chosen_block integer, chosen_days date[], observed_only boolean)
returns setof no2.cell_sum
language sql stable parallel safe
begin atomic
    -- The order makes the rounding of a sum the same each time.
    select cell, coalesce(counted, 0), no2, sigma, variance, coalesce(observed, 0)
    from generate_series(1, 256) cell left join (
        select cell, count(*) as counted, sum(no2[cell]::double precision) as no2,
            sum(sigma[cell]::double precision) as sigma,
            sum(sigma[cell]::double precision * sigma[cell]) as variance,
            count(*) filter (where observed[cell]) as observed
        from (
            select no2, sigma, observed from no2.blocks
            where day = any(chosen_days) and block = chosen_block order by day offset 0
        ) held, generate_series(1, 256) cell
        where not observed_only or observed[cell]
        group by cell
    ) sums using (cell)
    where cardinality(chosen_days) > 0;
end;

-- A caller with many days looks the error model up once, and passes it in.
create function no2.day_mean(s no2.sums, observed_only boolean, e no2.error_model)
returns table (
    km2 double precision, no2 double precision, sigma double precision,
    cell_sigma double precision, observed_share double precision
)
language sql immutable parallel safe
begin atomic
    select km2, ((s).observed_no2 + no2) / km2,
        sqrt(observed * observed + filled * filled + 2 * (e).correlation * observed * filled) / km2,
        ((s).observed_sigma + sigma) / km2,
        (s).observed_km2 / ((s).observed_km2 + (s).filled_km2)
    from (
        select nullif((s).observed_km2 + (s).filled_km2 * (not observed_only)::integer, 0) as km2,
            case when observed_only then 0 else (s).filled_no2 end as no2,
            case when observed_only then 0 else (s).filled_sigma end as sigma
    ) counted, lateral (
        select (s).observed_sigma * sqrt(no2.shared_share(
                (s).observed_km2, (e).cell_km2, (e).observed_km2, (e).observed_power)) as observed,
            -- A small sigma is mostly noise. A large one comes of broad errors, which are shared.
            sigma * sqrt(no2.shared_share(
                (s).filled_km2, (e).cell_km2, (e).filled_km2, (e).filled_power
                / greatest(sigma / greatest((s).filled_km2, 1e-9) / 4e14, 0.1) ^ (e).filled_growth
            )) as filled
        offset 0
    ) parts;
end;
comment on function no2.day_mean(no2.sums, boolean, no2.error_model) is 'Internal.';

create or replace function no2.day_mean(s no2.sums, observed_only boolean)
returns table (
    km2 double precision, no2 double precision, sigma double precision,
    cell_sigma double precision, observed_share double precision
)
language sql stable parallel safe
begin atomic
    select m.* from no2.error_model e, no2.day_mean(s, observed_only, e) m;
end;

create or replace function no2.mean_of(
    series no2.sums[], share_on_grid real, days_expected integer,
    with_provisional boolean, observed_only boolean)
returns no2.period_mean
language plpgsql stable parallel safe set plan_cache_mode = force_generic_plan set jit = off
as $$
declare
    errors constant no2.error_model := (select e from no2.error_model e);
    result no2.period_mean;
begin
    select sum(km2 * m.no2) / sum(km2),
        no2.period_sigma(errors, sum(km2 * m.no2) / sum(km2), sum(km2 * cell_sigma) / sum(km2),
            sum(km2 * sigma) / sum(km2), sum((km2 * sigma) * (km2 * sigma)) / sum(km2) ^ 2),
        days_expected, count(*), count(*) filter (where m.observed_share > 0),
        coalesce(sum(m.observed_share), 0) / days_expected, share_on_grid
    into result
    from (
        select m.* from unnest(series) s join no2.days d using (day),
            no2.day_mean(s, observed_only, errors) m
        where with_provisional or not d.provisional
        offset 0
    ) m;
    return result;
end
$$;
