-- A sigma takes several powers to compute, so a zone's day is worked out once, as it is published.
create view no2.fresh_zone_values as
select s.name, s.day, whole.no2::real, nullif(whole.sigma, 'NaN')::real as sigma,
    whole.observed_share::real, observed.no2::real as observed_no2,
    nullif(observed.sigma, 'NaN')::real as observed_sigma
from no2.zone_sums s, no2.day_mean(s::no2.sums, false) whole,
    no2.day_mean(s::no2.sums, true) observed;
comment on view no2.fresh_zone_values is 'Internal.';

create table no2.zone_values as table no2.fresh_zone_values;
alter table no2.zone_values add primary key (name, day),
    add foreign key (name, day) references no2.zone_sums on delete cascade;
comment on table no2.zone_values is 'Internal: no2.fresh_zone_values, written with no2.zone_sums.';

create or replace function no2.sum_zones(first date, last date, names text[] = null) returns void
language sql set jit = off
begin atomic
    insert into no2.zone_sums select * from no2.area_sums(
        array(select c::no2.cover from no2.zone_covers c where names is null or name = any(names)),
        first, last);
    insert into no2.zone_values select * from no2.fresh_zone_values
    where day between first and last and (names is null or name = any(names));
end;

create or replace view no2.zone_days as
select z.name, calendar.day, v.no2, v.sigma, v.observed_share, z.share_on_grid, d.provisional,
    v.observed_no2, v.observed_sigma
from (
    select first + generate_series(0, last - first) as day
    from (select min(day) as first, max(day) as last from no2.days) held
    offset 0
) calendar
left join no2.days d using (day)
-- A large shape pushes its zone's name out of line, where each comparison would fetch it anew.
cross join (select name || '' as name, share_on_grid from no2.zones offset 0) z
left join no2.zone_values v on (v.name, v.day) = (z.name, calendar.day)
order by z.name, calendar.day;
