create type no2.period_mean as (
    no2 real, sigma real, days_expected integer, days_mapped integer, days_observed integer,
    observed_share real, share_on_grid real
);
comment on type no2.period_mean is 'A mean over the days of a period.';
comment on column no2.period_mean.no2 is 'The mean column, in molecules/cm2.';
comment on column no2.period_mean.sigma is
    'One standard deviation of its error, against the true mean of the days and cells in it.';
comment on column no2.period_mean.days_expected is 'The length of the period.';
comment on column no2.period_mean.days_mapped is
    'Those with a map; provisional ones only if they were asked for.';
comment on column no2.period_mean.days_observed is 'Of those, the days with a measurement here.';
comment on column no2.period_mean.observed_share is 'The share that was measured, on mapped days.';
comment on column no2.period_mean.share_on_grid is 'The share of the area that the grid covers.';

create function no2.period_sigma(
    no2 double precision, cell_sigma double precision, sigma double precision,
    variance_if_independent double precision)
returns double precision
language sql immutable parallel safe
-- Part of an error is in proportion to the column, and comes back every day.
return nullif(sqrt(variance_if_independent + (sigma ^ 2 - variance_if_independent)
    * least(0.15 * abs(no2) / greatest(cell_sigma, 1), 1) ^ 2), 'NaN');
comment on function no2.period_sigma is 'Internal.';

create function no2.mean_of(
    series no2.sums[], share_on_grid real, first date, last date,
    with_provisional boolean, observed_only boolean)
returns no2.period_mean
language sql stable parallel safe
begin atomic
    select no2.check_period(first, last);
    select sum(km2 * m.no2) / sum(km2),
        no2.period_sigma(sum(km2 * m.no2) / sum(km2), sum(km2 * cell_sigma) / sum(km2),
            sum(km2 * sigma) / sum(km2), sum((km2 * sigma) ^ 2) / sum(km2) ^ 2),
        last - first + 1, count(*), count(*) filter (where m.observed_share > 0),
        avg(m.observed_share), share_on_grid
    from unnest(series) s join no2.days d using (day), no2.day_mean(s, observed_only) m
    where with_provisional or not d.provisional;
end;
comment on function no2.mean_of is 'Internal.';

create function no2.area_mean(
    area geometry, first date, last date,
    with_provisional boolean = false, observed_only boolean = false)
returns setof no2.period_mean
language sql stable parallel safe rows 1
begin atomic
    select m.* from no2.placed(area) p, no2.mean_of(
        array(select no2.area_sums(p.covers, first, last)), p.share_on_grid, first, last,
        with_provisional, observed_only) m;
end;
comment on function no2.area_mean is
    'One row: the mean of no2.in_area over a period, with the columns of no2.period_mean. '
    'Provisional days are left out unless asked for.';

create function no2.point_mean(
    lon double precision, lat double precision, first date, last date,
    with_provisional boolean = false, observed_only boolean = false)
returns setof no2.period_mean
language sql stable parallel safe rows 1
begin atomic
    select * from no2.mean_of(array(
        select ('', p.day, seen, unseen, seen * p.no2, unseen * p.no2,
            case when p.observed then seen * error else 0 end,
            case when p.observed then 0 else unseen * error end)::no2.sums
        from no2.at_point(lon, lat, first, last) p, coalesce(p.sigma, 'NaN') error,
            lateral (select p.observed::integer * 1e-6, (not p.observed)::integer * 1e-6)
                km2 (seen, unseen)
    ), 1, first, last, with_provisional, observed_only);
end;
comment on function no2.point_mean is
    'One row: the mean of no2.at_point over a period, with the columns of no2.period_mean. '
    'Provisional days are left out unless asked for.';

create function no2.blank_map(bands integer) returns raster
language sql stable parallel safe
return (
    select st_addband(
        st_makeemptyraster(columns, rows, west, north, lon_step, -lat_step, 0, 0, 4326),
        array_fill((null, '32BF', -9999, -9999)::addbandarg, array[bands]))
    from no2.home
);
comment on function no2.blank_map is 'Internal.';

create function no2.mean_map(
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
    bands record;
begin
    perform no2.check_period(first, last);
    select array_agg(no2 order by y) as no2, array_agg(sigma order by y) as sigma,
        array_agg(observed order by y) as observed
    into bands
    from (
        select y, array_agg(coalesce(no2, -9999) order by x) as no2,
            array_agg(coalesce(no2.period_sigma(no2, sigma, sigma, variance), -9999) order by x)
                as sigma,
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
comment on function no2.mean_map is
    'Each cell''s mean over a period. Band 1, no2, and band 2, sigma: molecules/cm2. Bands 3 to 5: '
    'days observed, mapped and expected. Provisional days are left out unless asked for.';
