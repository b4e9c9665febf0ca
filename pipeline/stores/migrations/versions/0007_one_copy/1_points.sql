create function no2.cell_at(
    lon double precision, lat double precision, out block integer, out cell integer)
language plpgsql stable parallel safe
as $$
declare
    grid no2.home;
    -- A point on an edge belongs to the cell to its east or south, whatever the rounding.
    slack constant double precision := 1e-7;
    x double precision;
    y double precision;
begin
    select * into strict grid from no2.home;
    x := lon - grid.west + slack * grid.lon_step;
    x := (x - 360 * floor(x / 360)) / grid.lon_step;
    y := (grid.north - lat) / grid.lat_step + slack;
    if (lon between -180 and 360 and x <= grid.columns + 2 * slack
            and y between 0 and grid.rows + 2 * slack) is not true then
        perform no2.refuse_off_grid(format('longitude %s, latitude %s',
            coalesce(lon::text, 'NULL'), coalesce(lat::text, 'NULL')));
    end if;
    x := least(floor(x), grid.columns - 1);
    y := least(floor(y), grid.rows - 1);
    block := y::integer / 16 * ((grid.columns + 15) / 16) + x::integer / 16;
    cell := y::integer % 16 * 16 + x::integer % 16 + 1;
end
$$;
comment on function no2.cell_at is 'Internal.';

create or replace function no2.cell_series(
    lon double precision, lat double precision, first date, last date)
returns table (day date, no2 real, sigma real, observed boolean, provisional boolean)
language plpgsql stable parallel safe set jit = off
as $$
declare
    own_block integer;
    cell integer;
begin
    perform no2.check_period(first, last);
    select * into own_block, cell from no2.cell_at(lon, lat);
    return query
    select first + n, b.* from generate_series(0, last - first) n
    left join lateral (
        select t.no2[cell], nullif(t.sigma[cell], 'NaN'), t.observed[cell], d.provisional
        from no2.blocks t join no2.days d on d.day = t.day
        where t.day = first + n and t.block = own_block offset 0
    ) b on true
    order by n;
end
$$;

create or replace function no2.at_point(
    lon double precision, lat double precision, first date, last date)
returns table (
    day date, no2 real, sigma real, observed boolean, provisional boolean, best real, best_sigma real
)
language plpgsql stable parallel safe set jit = off set plan_cache_mode = force_generic_plan
as $$
declare
    own_block integer;
    cell integer;
begin
    perform no2.check_period(first, last);
    select * into own_block, cell from no2.cell_at(lon, lat);
    return query
    select first + n, b.value, case when e.is_estimated then null else b.error end, b.is_observed,
        d.provisional, case when d.has_five_bands then coalesce(e.value, b.value) end,
        case when d.has_five_bands then nullif(coalesce(e.error, b.error), 'NaN') end
    from generate_series(0, last - first) n
    left join (select * from no2.days x where x.day between first and last) d on d.day = first + n
    left join lateral (
        select t.no2[cell] as value, nullif(t.sigma[cell], 'NaN') as error,
            t.observed[cell] as is_observed
        from no2.blocks t where t.day = d.day and t.block = own_block offset 0
    ) b on true
    left join lateral (
        select t.best[cell] as value, t.best_sigma[cell] as error,
            t.is_sigma_estimated[cell] as is_estimated
        from no2.best_blocks t
        where b.is_observed and t.day = d.day and t.block = own_block offset 0
    ) e on true
    order by n;
end
$$;
