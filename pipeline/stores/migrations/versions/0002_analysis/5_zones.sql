create table no2.zones (
    name text primary key,
    geom geometry(MultiPolygon, 4326) not null,
    share_on_grid real not null,
    file text not null,
    source text not null
);
create index on no2.zones using gist (geom);
comment on table no2.zones is 'Named areas, from `no2fill zones load`.';
comment on column no2.zones.name is 'As in the file, in Unicode''s composed form.';
comment on column no2.zones.geom is 'In longitude and latitude.';
comment on column no2.zones.share_on_grid is 'The share of the zone that the grid covers.';
comment on column no2.zones.file is 'The name of the file that it was loaded from.';
comment on column no2.zones.source is 'Internal: the checksum of the shape as it was loaded.';

create table no2.zone_covers of no2.cover (
    primary key (name, block),
    foreign key (name) references no2.zones on delete cascade
);
comment on table no2.zone_covers is 'Internal.';

create table no2.zone_sums of no2.sums (
    primary key (name, day),
    foreign key (name) references no2.zones on delete cascade,
    foreign key (day) references no2.days on delete cascade
);
create index on no2.zone_sums (day);
comment on table no2.zone_sums is 'Internal: written in the transaction that publishes a day.';

create function no2.sum_zones(first date, last date, names text[] = null) returns void
language sql
begin atomic
    insert into no2.zone_sums select * from no2.area_sums(
        array(select c::no2.cover from no2.zone_covers c where names is null or name = any(names)),
        first, last);
end;
comment on function no2.sum_zones is 'Internal.';

create view no2.zone_days as
select z.name, calendar.day, whole.no2::real, nullif(whole.sigma, 'NaN')::real as sigma,
    whole.observed_share::real, z.share_on_grid, d.provisional,
    observed.no2::real as observed_no2, nullif(observed.sigma, 'NaN')::real as observed_sigma
from (
    select first + generate_series(0, last - first) as day
    from (select min(day) as first, max(day) as last from no2.days) held
    offset 0
) calendar
left join no2.days d using (day)
cross join no2.zones z
left join no2.zone_sums s on (s.name, s.day) = (z.name, calendar.day)
left join no2.day_mean(s::no2.sums, false) whole on true
left join no2.day_mean(s::no2.sums, true) observed on true;
comment on view no2.zone_days is
    'no2.in_area for each zone, on every day from the first map to the last; NULL where there is '
    'no map. It changes together with the maps.';
comment on column no2.zone_days.name is 'The zone.';
comment on column no2.zone_days.day is 'The UTC day.';
comment on column no2.zone_days.no2 is
    'The mean column in molecules/cm2, not a surface concentration. Cells are weighted by their '
    'true area inside the zone.';
comment on column no2.zone_days.sigma is
    'One standard deviation of its error, allowing for what cells share; NULL if a cell has none.';
comment on column no2.zone_days.observed_share is 'The measured share of its area on the grid.';
comment on column no2.zone_days.share_on_grid is 'The share of the zone that the grid covers.';
comment on column no2.zone_days.provisional is 'True while late granules are still looked for.';
comment on column no2.zone_days.observed_no2 is 'The mean of the measured cells alone.';
comment on column no2.zone_days.observed_sigma is 'The sigma of observed_no2.';

create function no2.zone_means(
    first date, last date, with_provisional boolean = false, observed_only boolean = false)
returns table (
    name text, no2 real, sigma real, days_expected integer, days_mapped integer,
    days_observed integer, observed_share real, share_on_grid real
)
language sql stable parallel safe
begin atomic
    select no2.check_period(first, last);
    select z.name, m.* from no2.zones z, no2.mean_of(
        array(select s::no2.sums from no2.zone_sums s
            where s.name = z.name and s.day between first and last),
        z.share_on_grid, first, last, with_provisional, observed_only) m
    order by z.name;
end;
comment on function no2.zone_means is 'no2.area_mean for each zone.';
