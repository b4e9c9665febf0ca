alter table no2.days add has_best boolean not null default false, add measured_history_days integer;
update no2.days d set measured_history_days = (
    select count(*) from no2.days e where e.day between d.day - d.history_days and d.day - 1);
alter table no2.days alter measured_history_days set not null;
comment on column no2.days.has_best is
    'False if the day''s model gives no best estimate. `no2fill refill` uses the current model.';
comment on column no2.days.measured_history_days is
    'How many of the earlier days that the map depends on had a measurement.';
comment on column no2.maps.rast is
    'Band 1, no2: molecules/cm2, a satellite column and not a surface concentration. Band 2, '
    'sigma: one standard deviation of its error, or no-data. Band 3, observed: 1 if measured, 0 if '
    'filled. Bands 4 and 5: the best estimate of every cell, and its sigma; see no2.days.has_best.';

-- These arrays would leave no2.blocks with one row on each page, so they have a table of their own.
create table no2.best_blocks (
    day date,
    block integer,
    best real[] not null,
    best_sigma real[] not null,
    is_sigma_estimated boolean[] not null,
    primary key (day, block)
);
alter table no2.best_blocks alter best set storage plain, alter best_sigma set storage plain,
    alter is_sigma_estimated set storage plain;
comment on table no2.best_blocks is
    'Internal: bands 4 and 5 in the blocks that have a measurement. Where the source stated no '
    'sigma, no2.blocks has an estimate of it, for means.';

create or replace function no2.delete_blocks() returns trigger
language plpgsql
as $$
begin
    delete from no2.blocks where day = old.day;
    delete from no2.best_blocks where day = old.day;
    return null;
end
$$;

-- A function cannot gain columns, and views may depend on this one.
alter function no2.at_point rename to cell_series;
comment on function no2.cell_series is 'Internal: a cell''s days, with an estimated sigma where none is stated.';

create function no2.at_point(lon double precision, lat double precision, first date, last date)
returns table (
    day date, no2 real, sigma real, observed boolean, provisional boolean, best real, best_sigma real
)
language sql stable parallel safe set jit = off
begin atomic
    with place as materialized (
        select y / 16 * ((columns + 15) / 16) + x / 16 as block, y % 16 * 16 + x % 16 + 1 as cell
        from no2.home, lateral (select lon - west + 1e-7 * lon_step as east) shifted, lateral (
            select least(floor((east - 360 * floor(east / 360)) / lon_step), columns - 1)::integer as x,
                least(floor((north - lat) / lat_step + 1e-7), rows - 1)::integer as y
        ) cell
    )
    select p.day, p.no2, case when b.is_estimated then null else p.sigma end, p.observed,
        p.provisional, case when d.has_bands then coalesce(b.best, p.no2) end,
        case when d.has_bands then nullif(coalesce(b.best_sigma, p.sigma), 'NaN') end
    from no2.cell_series(lon, lat, first, last) p
    left join lateral (select true as has_bands from no2.best_blocks where day = p.day limit 1) d
        on true
    left join lateral (
        select t.best[cell], t.best_sigma[cell], t.is_sigma_estimated[cell] as is_estimated
        from place, no2.best_blocks t
        where p.observed and t.day = p.day and t.block = place.block offset 0
    ) b on true
    order by p.day;
end;
comment on function no2.at_point is
    'The cell at a point: one row for each day from first to last, NULL where there is no map. '
    'no2 is the measurement where there is one, and best the best estimate of the true column. '
    'Values are columns in molecules/cm2, not surface concentrations.';

create function no2.with_five_bands(rast raster) returns raster
language sql immutable strict parallel safe
return case when st_numbands(rast) = 5 then rast
    else st_addband(rast, array_fill((null, '32BF', -9999, -9999)::addbandarg, array[2])) end;
comment on function no2.with_five_bands is 'Internal: a layer''s number of bands is fixed.';

do $$
declare
    layer name;
begin
    for layer in
        select tablename from pg_tables
        where schemaname = 'no2' and tablename ~ '^(latest_map|map_\d{4}_\d\d_\d\d)$'
    loop
        perform droprasterconstraints('no2'::name, layer, 'rast'::name);
        execute format('update no2.%I set rast = no2.with_five_bands(rast)', layer);
        execute format('insert into no2.%I (rid, rast) values (0, no2.blank_map(5))', layer);
        perform addrasterconstraints('no2'::name, layer, 'rast'::name);
        execute format('delete from no2.%I where rid = 0', layer);
    end loop;
end
$$;
