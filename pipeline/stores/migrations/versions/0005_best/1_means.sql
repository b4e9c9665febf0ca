create view no2.error_model as
select observed_km2::float8, observed_power::float8, filled_km2::float8, filled_power::float8,
    correlation::float8, recurring::float8, recurring_of_column::float8, recurring_power::float8,
    filled_growth::float8,
    111.2 ^ 2 * lon_step * lat_step * cosd(north - rows * lat_step / 2) as cell_km2
from no2.home, (values
    (true, 620, 0.82, 670, 0.38, 0.17, 0.054, 0.085, 0.79, 0.2),
    (false, 70, 0.5, 0.4, 0.3, 0, 0.085, 0.145, 1.8, 0.58)
) fitted (
    is_gome2, observed_km2, observed_power, filled_km2, filled_power, correlation, recurring,
    recurring_of_column, recurring_power, filled_growth
)
where is_gome2 = (coalesce(instrument, '') ~ 'GOME[-_ ]?2')
limit 1;
comment on view no2.error_model is
    'Internal: how errors are shared between cells and between days, for the home''s instrument.';

create function no2.shared_share(
    km2 double precision, cell_km2 double precision, patch_km2 double precision,
    power double precision)
returns double precision
language sql immutable parallel safe
return (1 + greatest(km2 - cell_km2, 0) / (patch_km2 + cell_km2)) ^ (-power);
comment on function no2.shared_share(float8, float8, float8, float8) is
    'Internal: the mean correlation of the errors of two places in an area.';

create or replace function no2.day_mean(s no2.sums, observed_only boolean)
returns table (
    km2 double precision, no2 double precision, sigma double precision,
    cell_sigma double precision, observed_share double precision
)
language sql stable parallel safe
begin atomic
    select km2, ((s).observed_no2 + no2) / km2,
        sqrt(observed ^ 2 + filled ^ 2 + 2 * e.correlation * observed * filled) / km2,
        ((s).observed_sigma + sigma) / km2,
        (s).observed_km2 / ((s).observed_km2 + (s).filled_km2)
    from no2.error_model e, (
        select nullif((s).observed_km2 + (s).filled_km2 * (not observed_only)::integer, 0) as km2,
            case when observed_only then 0 else (s).filled_no2 end as no2,
            case when observed_only then 0 else (s).filled_sigma end as sigma
    ) counted, lateral (
        select (s).observed_sigma * sqrt(no2.shared_share(
                (s).observed_km2, e.cell_km2, e.observed_km2, e.observed_power)) as observed,
            -- A small sigma is mostly noise. A large one comes of broad errors, which are shared.
            sigma * sqrt(no2.shared_share((s).filled_km2, e.cell_km2, e.filled_km2, e.filled_power
                / greatest(sigma / greatest((s).filled_km2, 1e-9) / 4e14, 0.1) ^ e.filled_growth
            )) as filled
        offset 0
    ) parts;
end;

create function no2.period_sigma(
    model no2.error_model, no2 double precision, cell_sigma double precision,
    sigma double precision, variance_if_independent double precision)
returns double precision
language sql immutable parallel safe
-- A share of each error comes back every day. It is larger in polluted air and in small areas.
return nullif(sqrt(variance_if_independent + (sigma ^ 2 - variance_if_independent)
    * least((model).recurring + ((model).recurring_of_column * no2 / greatest(cell_sigma, 1)) ^ 2, 1)
    * (sigma / greatest(cell_sigma, 1)) ^ (model).recurring_power), 'NaN');
comment on function no2.period_sigma(no2.error_model, float8, float8, float8, float8) is 'Internal.';

create or replace function no2.mean_of(
    series no2.sums[], share_on_grid real, first date, last date,
    with_provisional boolean, observed_only boolean)
returns no2.period_mean
language sql stable parallel safe
begin atomic
    select no2.check_period(first, last);
    select sum(km2 * m.no2) / sum(km2),
        no2.period_sigma((select e from no2.error_model e),
            sum(km2 * m.no2) / sum(km2), sum(km2 * cell_sigma) / sum(km2),
            sum(km2 * sigma) / sum(km2), sum((km2 * sigma) ^ 2) / sum(km2) ^ 2),
        last - first + 1, count(*), count(*) filter (where m.observed_share > 0),
        avg(m.observed_share), share_on_grid
    from unnest(series) s join no2.days d using (day), no2.day_mean(s, observed_only) m
    where with_provisional or not d.provisional;
end;

create or replace function no2.mean_map(
    first date, last date, with_provisional boolean = false, observed_only boolean = false)
returns raster
language plpgsql stable parallel safe set search_path from current set jit = off
as $$
declare
    counted constant date[] := array(
        select day from no2.days
        where day between first and last and (with_provisional or not provisional));
    result raster := no2.blank_map(5);
    width constant integer := st_width(result);
    height constant integer := st_height(result);
    model constant no2.error_model := (select e from no2.error_model e);
    bands record;
begin
    perform no2.check_period(first, last);
    select array_agg(no2 order by y) as no2, array_agg(sigma order by y) as sigma,
        array_agg(observed order by y) as observed
    into bands
    from (
        select y, array_agg(coalesce(no2, -9999) order by x) as no2,
            array_agg(coalesce(no2.period_sigma(model, no2, sigma, sigma, variance), -9999)
                order by x) as sigma,
            array_agg(observed order by x) as observed
        from generate_series(0, (height - 1) / 16) down, generate_series(0, (width - 1) / 16) across,
        lateral (
            select 16 * down + cell / 16 as y, 16 * across + cell % 16 as x,
                sum(no2) filter (where counts) / count(*) filter (where counts) as no2,
                sum(sigma) filter (where counts) / count(*) filter (where counts) as sigma,
                sum(sigma * sigma) filter (where counts)
                    / count(*) filter (where counts) ^ 2::double precision as variance,
                (count(*) filter (where observed))::double precision as observed
            from (
                select generate_series(0, 255) as cell, unnest(no2)::double precision as no2,
                    unnest(sigma)::double precision as sigma, unnest(observed) as observed
                from no2.blocks
                where day = any(counted) and block = down * ((width + 15) / 16) + across
            ) cells, lateral (select observed or not observed_only as counts) chosen
            group by cell
        ) means
        where y < height and x < width
        group by y
    ) lines;
    result := st_setvalues(result, 4, 1, 1, width, height, cardinality(counted));
    result := st_setvalues(result, 5, 1, 1, width, height, last - first + 1);
    if cardinality(counted) = 0 then
        return st_setvalues(result, 3, 1, 1, width, height, 0);
    end if;
    result := st_setvalues(result, 1, 1, 1, bands.no2);
    result := st_setvalues(result, 2, 1, 1, bands.sigma);
    return st_setvalues(result, 3, 1, 1, bands.observed);
end
$$;

drop function no2.shared_share(float8, float8), no2.period_sigma(float8, float8, float8, float8);
