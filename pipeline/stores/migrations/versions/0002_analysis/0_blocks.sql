-- PostGIS fetches a whole tile to read one cell of it, and unpacks it slowly. So series and means
-- are read from this second copy, whose rows are small enough to lie in the table's own pages.
create table no2.blocks (
    day date,
    block integer,
    no2 real[] not null,
    sigma real[] not null,
    observed boolean[] not null,
    primary key (day, block)
);
alter table no2.blocks alter no2 set storage plain, alter sigma set storage plain,
    alter observed set storage plain;
comment on table no2.blocks is
    'Internal: no2.maps in blocks of 16 x 16 cells, all row by row. NaN is no data.';

-- A foreign key would be checked for every block.
create function no2.delete_blocks() returns trigger
language plpgsql
as $$
begin
    delete from no2.blocks where day = old.day;
    return null;
end
$$;
comment on function no2.delete_blocks is 'Internal.';
create trigger delete_blocks after delete on no2.days
for each row execute function no2.delete_blocks();

insert into no2.blocks
select m.day,
    (m.tile / ((h.columns + 63) / 64) * 4 + down) * ((h.columns + 15) / 16)
        + m.tile % ((h.columns + 63) / 64) * 4 + across,
    cells.*
from no2.home h, no2.maps m,
    lateral (
        select st_dumpvalues(rast, 1, false) as no2, st_dumpvalues(rast, 2, false) as sigma,
            st_dumpvalues(rast, 3, false) as observed
        offset 0
    ) band,
    generate_series(0, (st_height(rast) - 1) / 16) down,
    generate_series(0, (st_width(rast) - 1) / 16) across,
    lateral (
        select array_agg(coalesce(band.no2[y][x], 'NaN') order by y, x),
            array_agg(coalesce(nullif(band.sigma[y][x], -9999), 'NaN') order by y, x),
            array_agg(band.observed[y][x] = 1 is true order by y, x)
        from generate_series(16 * down + 1, 16 * down + 16) y,
            generate_series(16 * across + 1, 16 * across + 16) x
    ) cells;
