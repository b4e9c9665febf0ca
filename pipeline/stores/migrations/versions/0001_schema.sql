create extension if not exists postgis;
create extension if not exists postgis_raster;

create table no2.home (
    id text primary key,
    west double precision not null,
    north double precision not null,
    lon_step double precision not null,
    lat_step double precision not null,
    columns integer not null,
    rows integer not null,
    instrument text,
    quantity text,
    simulated boolean,
    screening jsonb,
    searched_until timestamptz,
    generation text
);
create unique index home_has_one_row on no2.home ((true));
comment on table no2.home is 'The grid, instrument and screening behind every map here.';
comment on column no2.home.searched_until is
    'The poll has fetched all that the Data Store listed up to this sensing time.';

create table no2.granules (
    id text primary key,
    name text not null,
    checksum text generated always as (split_part(id, '-', 1)) stored,
    state text not null check (state in ('accepted', 'refused')),
    reason text,
    kind text check (kind in ('offline', 'near-real-time', 'gridded')),
    revision bigint,
    satellite text,
    options jsonb,
    pixels jsonb,
    seen_at timestamptz not null default now(),
    check ((state = 'refused') = (reason is not null))
);
comment on table no2.granules is 'Every input seen: granules and gridded files.';
comment on column no2.granules.checksum is 'SHA-256 of the file, after unzipping.';
comment on column no2.granules.reason is 'Why it was refused.';
comment on column no2.granules.pixels is
    'How many of a granule''s pixels passed screening, and how many each test rejected first.';

create table no2.granule_days (
    day date,
    granule text references no2.granules,
    primary key (day, granule)
);
create index on no2.granule_days (granule);
comment on table no2.granule_days is 'The days on which each input reaches the grid.';

create table no2.downloads (
    product text,
    version text,
    refused boolean not null default false,
    primary key (product, version)
);
comment on table no2.downloads is 'Data Store products that have been fetched.';

create table no2.pending (
    day date primary key,
    causes text[] not null,
    model text,
    prior text
);
comment on table no2.pending is 'Days whose maps are about to be made, or made again.';

create table no2.days (
    day date primary key,
    observed_share double precision not null,
    provisional boolean not null,
    satellites text[] not null,
    model text not null,
    prior text,
    updated_at timestamptz not null default now(),
    instrument text not null,
    simulated boolean not null,
    history_days integer not null,
    basis text not null
);
create index on no2.days (day) where provisional;
create index on no2.days (day) where history_days > 0;
comment on table no2.days is 'One row for each UTC day that has a map.';
comment on column no2.days.observed_share is 'The share of the grid''s cells that were measured.';
comment on column no2.days.provisional is
    'True while late granules are still looked for. Changes after that are in no2.revisions.';
comment on column no2.days.satellites is 'Whose granules gave measurements; empty for gridded input.';
comment on column no2.days.prior is 'NULL if the map was filled without a prior.';
comment on column no2.days.simulated is 'True if the inputs were simulated, not measured.';
comment on column no2.days.history_days is 'How many earlier days the map depends on.';
comment on column no2.days.basis is 'Checksum of the measurements that the map depends on.';

create table no2.maps (
    day date references no2.days on delete cascade,
    tile integer,
    rast raster not null,
    primary key (day, tile)
);
-- The mantissas of measured values do not compress.
alter table no2.maps alter rast set storage external;
comment on table no2.maps is 'Complete daily maps, in tiles of up to 64 x 64 cells.';
comment on column no2.maps.tile is 'Numbered from 0, row by row from the north-west.';
comment on column no2.maps.rast is
    'Band 1, no2: molecules/cm2; from GOME-2 a mid-morning column at about 80 x 40 km, not a '
    'surface concentration. Band 2, sigma: one standard deviation of its error, or no-data. '
    'Band 3, observed: 1 if measured, 0 if filled.';

create table no2.revisions (
    id bigint generated always as identity primary key,
    day date not null,
    changed_at timestamptz not null default now(),
    cause text not null,
    old_model text not null,
    old_prior text,
    old_observed_share double precision not null,
    withdrawn boolean not null
);
create index on no2.revisions (day);
comment on table no2.revisions is 'When and why a final day changed.';
comment on column no2.revisions.withdrawn is 'True if the change left the day with no map.';

create function no2.map(day date) returns raster
language sql stable strict parallel safe
return (select st_union(m.rast order by m.tile) from no2.maps m where m.day = map.day);
comment on function no2.map is
    'A day''s whole raster, with the bands of no2.maps; NULL if the day has no map.';

create function no2.at_point(lon double precision, lat double precision, first date, last date)
returns table (day date, no2 real, sigma real, observed boolean, provisional boolean)
language plpgsql stable parallel safe set search_path from current
as $$
declare
    grid no2.home;
    -- A point on an edge belongs to the cell to its east or south, whatever the rounding.
    slack constant double precision := 1e-7;
    x double precision;
    y double precision;
    cell_column integer;
    cell_row integer;
    cell_tile integer;
begin
    if num_nulls(lon, lat, first, last) > 0 or first > last or not isfinite(first)
            or not isfinite(last) then
        raise 'at_point needs a longitude, a latitude, and a first day that is not after the last'
            using errcode = 'invalid_parameter_value';
    end if;
    select * into strict grid from no2.home;
    x := lon - grid.west + slack * grid.lon_step;
    x := (x - 360 * floor(x / 360)) / grid.lon_step;
    y := (grid.north - lat) / grid.lat_step + slack;
    if not (lon between -180 and 360 and x <= grid.columns + 2 * slack
            and y between 0 and grid.rows + 2 * slack) then
        raise 'longitude %, latitude % is off the grid', lon, lat using
            errcode = 'invalid_parameter_value',
            hint = format(
                'Longitude comes first. The grid spans longitude %s to %s and latitude %s to %s.',
                grid.west::real, (grid.west + grid.columns * grid.lon_step)::real,
                (grid.north - grid.rows * grid.lat_step)::real, grid.north::real);
    end if;
    cell_column := least(floor(x), grid.columns - 1);
    cell_row := least(floor(y), grid.rows - 1);
    cell_tile := cell_row / 64 * ((grid.columns + 63) / 64) + cell_column / 64;
    return query
    select first + n,
        st_value(m.rast, 1, cell_column % 64 + 1, cell_row % 64 + 1)::real,
        st_value(m.rast, 2, cell_column % 64 + 1, cell_row % 64 + 1)::real,
        st_value(m.rast, 3, cell_column % 64 + 1, cell_row % 64 + 1) = 1,
        d.provisional
    from generate_series(0, last - first) n
    left join no2.days d on d.day = first + n
    left join no2.maps m on m.day = first + n and m.tile = cell_tile
    order by n;
end
$$;
comment on function no2.at_point is
    'The cell at a point: one row for each day from first to last, NULL where there is no map. '
    'no2 and sigma are columns in molecules/cm2, not surface concentrations.';
