alter table no2.days add has_five_bands boolean not null default true, disable trigger forget_month;
update no2.days d set has_five_bands = false
where not exists (select from no2.best_blocks b where b.day = d.day);
alter table no2.days enable trigger forget_month;
comment on column no2.days.has_five_bands is 'Internal: false if its bands 4 and 5 were never made.';
comment on table no2.blocks is
    'Internal: bands 1 to 3 of each map in blocks of 16 x 16 cells, row by row. NaN is no data.';

create function no2.raster_of(
    chosen_day date, has_five_bands boolean, top integer, "left" integer, height integer,
    width integer)
returns raster
language sql stable strict parallel safe set jit = off
begin atomic
    -- This writes big-endian WKB, which is several times quicker than ST_SetValues.
    with bands as materialized (
        select down, across, least(width - 16 * across, 16) as columns, cells.*
        from no2.home h, generate_series(0, (height - 1) / 16) down,
            generate_series(0, (width - 1) / 16) across,
        lateral (
            select * from no2.blocks left join no2.best_blocks using (day, block)
            where day = chosen_day
                and block = (top / 16 + down) * ((h.columns + 15) / 16) + "left" / 16 + across
            offset 0
        ) b,
        lateral (
            select string_agg(float4send(no2), '') as no2,
                string_agg(float4send(case when is_estimated then -9999 else sigma end), '') as sigma,
                string_agg(case when observed then '\x3f800000'::bytea else '\x00000000' end, '')
                    as observed,
                string_agg(float4send(coalesce(best, no2)), '') as best,
                string_agg(float4send(coalesce(best_sigma, sigma)), '') as best_sigma
            from (
                select unnest(b.no2) as no2, unnest(array_replace(b.sigma, 'NaN', -9999)) as sigma,
                    unnest(b.observed) as observed, unnest(b.best) as best,
                    unnest(array_replace(b.best_sigma, 'NaN', -9999)) as best_sigma,
                    unnest(b.is_sigma_estimated) as is_estimated
            ) cell
        ) cells
    ), lines as (
        select string_agg(substr(no2, start, size), '') as no2,
            string_agg(substr(sigma, start, size), '') as sigma,
            string_agg(substr(observed, start, size), '') as observed,
            string_agg(substr(best, start, size), '') as best,
            string_agg(substr(best_sigma, start, size), '') as best_sigma
        from generate_series(0, (height - 1) / 16) strip, lateral (
            select 64 * line + 1 as start, 4 * columns as size, bands.*
            from bands, generate_series(0, least(height - 16 * strip, 16) - 1) line
            where down = strip order by line, across
        ) parts
    )
    select no2.with_five_bands(st_rastfromwkb(
        '\x000000'::bytea || int2send(case when has_five_bands then 5 else 3 end::smallint)
        || float8send(lon_step) || float8send(-lat_step) || float8send(west + "left" * lon_step)
        || float8send(north - top * lat_step) || float8send(0) || float8send(0) || int4send(4326)
        || substr(int4send(width), 3) || substr(int4send(height), 3)
        || band || no2 || band || sigma || band || observed
        || case when has_five_bands then band || best || band || best_sigma else '' end))
    from no2.home, lines, lateral (select '\x4a'::bytea || float4send(-9999) as band) float32;
end;
comment on function no2.raster_of is 'Internal: a part of a day that starts at a block''s corner.';

create or replace function no2.map(day date) returns raster
language sql stable strict parallel safe
return (
    select no2.raster_of(d.day, d.has_five_bands, 0, 0, h.rows, h.columns)
    from no2.days d, no2.home h where d.day = map.day
);

-- The table becomes a view. Views that users built on it, and their rights, move over with it.
do $$
declare
    definitions constant text[] := array(
        select distinct format('create or replace view %s %s as %s', c.oid::regclass,
            'with (' || array_to_string(c.reloptions, ', ') || ')', pg_get_viewdef(c.oid))
        from pg_depend d join pg_rewrite r on r.oid = d.objid join pg_class c on c.oid = r.ev_class
        where d.refobjid = 'no2.maps'::regclass and c.relkind = 'v');
    grants constant text[] := array(
        select format('grant select on no2.maps, no2.blocks, no2.best_blocks, no2.home to %s',
            case when grantee = 0 then 'public' else grantee::regrole::text end)
        from pg_class, aclexplode(relacl) where oid = 'no2.maps'::regclass and privilege_type = 'SELECT');
    statement text;
    detail text;
begin
    alter table no2.maps rename to stored_maps;
    create view no2.maps as
    select d.day, down * ((h.columns + 63) / 64) + across as tile,
        no2.raster_of(d.day, d.has_five_bands, 64 * down, 64 * across,
            least(h.rows - 64 * down, 64), least(h.columns - 64 * across, 64)) as rast,
        st_makeenvelope(h.west + 64 * across * h.lon_step,
            h.north - least(64 * down + 64, h.rows) * h.lat_step,
            h.west + least(64 * across + 64, h.columns) * h.lon_step,
            h.north - 64 * down * h.lat_step, 4326) as geom
    from no2.days d, no2.home h, generate_series(0, (h.rows - 1) / 64) down,
        generate_series(0, (h.columns - 1) / 64) across;
    foreach statement in array definitions || grants loop
        execute statement;
    end loop;
    drop table no2.stored_maps;
exception when dependent_objects_still_exist or insufficient_privilege then
    get stacked diagnostics detail = pg_exception_detail;
    raise 'no2.maps becomes a view, but something else uses it (%). Nothing was changed; drop '
        'that, run this command again, and then create it anew',
        replace(coalesce(nullif(detail, ''), sqlerrm), 'stored_maps', 'maps');
end
$$;
comment on view no2.maps is
    'Complete daily maps, in tiles of up to 64 x 64 cells. Each raster is made as it is read, so '
    'choose rows by day, tile or geom.';
comment on column no2.maps.day is 'The UTC day.';
comment on column no2.maps.tile is 'Numbered from 0, row by row from the north-west.';
comment on column no2.maps.geom is 'The tile''s outline.';
comment on column no2.maps.rast is
    'Band 1, no2: molecules/cm2, a satellite column and not a surface concentration. Band 2, '
    'sigma: one standard deviation of its error, or no-data. Band 3, observed: 1 if measured, 0 if '
    'filled. Bands 4 and 5: the best estimate of every cell, and its sigma; see no2.days.has_best.';
