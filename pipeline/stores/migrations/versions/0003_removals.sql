alter table no2.granules drop constraint granules_state_check,
    add constraint granules_state_check check (state in ('accepted', 'refused', 'removed'));
comment on column no2.granules.state is 'accepted, refused, or removed by `no2fill inputs remove`.';
comment on column no2.granules.pixels is
    'How many pixels or cells passed screening, and how many each test rejected first.';
create index on no2.granules (checksum);
create index on no2.granules (name);

-- Gridded files have no cloud fractions or flags to be screened by.
update no2.home set screening = jsonb_build_object('quantity', quantity)
where screening is not null
    and not exists (select from no2.granules where state = 'accepted' and kind <> 'gridded');

create function no2.unwrapped_ring(ring geometry) returns geometry
language sql immutable strict parallel safe
begin atomic
    with steps as (
        select path[1] as number, geom,
            st_x(geom) - lag(st_x(geom)) over (order by path[1]) as step
        from st_dumppoints(ring)
    ), turned as (
        select st_makeline(st_translate(geom, 360 * turns, 0) order by number) as line
        from (
            select *, sum(case when abs(step) >= 270 then -sign(step) else 0 end)
                over (order by number) as turns
            from steps
        ) counted
    )
    -- A ring around a pole would not close, and a box around the world would have no area.
    select case
        when not st_isclosed(line) then ring
        when st_area(st_makepolygon(line)) < 1e-12 then ring
        else line end
    from turned;
end;
comment on function no2.unwrapped_ring is
    'Internal: takes each edge of 270 degrees of longitude or more the short way round.';

create function no2.unwrapped(shape geometry) returns geometry
language sql immutable strict parallel safe
begin atomic
    select case when st_xmax(shape) - st_xmin(shape) >= 270 then (
        select st_collect(st_translate(polygon, -360 * floor((st_xmin(polygon) + 180) / 360), 0))
        from st_dump(st_collectionextract(shape, 3)) part,
            no2.unwrapped_ring(st_exteriorring(part.geom)) shell,
            st_makepolygon(shell, array(
                select st_translate(hole, 360 * ceil((st_xmin(shell) - st_xmax(hole)) / 360), 0)
                from generate_series(1, st_numinteriorrings(part.geom)) number,
                    no2.unwrapped_ring(st_interiorringn(part.geom, number)) hole
            )) polygon
    ) else shape end;
end;
comment on function no2.unwrapped is 'Internal: polygons that cross 180 degrees without a jump.';

create function no2.has_long_edge(shape geometry) returns boolean
language sql immutable strict parallel safe
return case when st_xmax(shape) - st_xmin(shape) > 180 then exists (
    select from st_dumpsegments(shape) edge,
        abs(st_x(st_startpoint(edge.geom)) - st_x(st_endpoint(edge.geom))) degrees
    where degrees > 180 and degrees < 359.999999
) else false end;
comment on function no2.has_long_edge is 'Internal: an edge could run either way round the Earth.';

create or replace function no2.as_shape(area geometry) returns geometry
language plpgsql stable parallel safe set search_path from current
as $$
declare
    shape geometry := st_curvetoline(st_force2d(area), 256);
begin
    if area is null then
        raise 'the geometry is NULL' using
            errcode = 'invalid_parameter_value',
            hint = 'If it is a zone''s, compare the name with those in no2.zones.';
    end if;
    if st_srid(shape) not in (0, 4326) and st_perimeter(shape) > 0 then
        -- An edge that is straight in its own CRS is curved in longitude and latitude.
        shape := st_transform(st_segmentize(shape, st_perimeter(shape) / 1000), 4326);
    end if;
    if st_xmin(shape) < -360 or st_xmax(shape) > 540
            or st_ymin(shape) < -90.001 or st_ymax(shape) > 90.001 then
        raise 'the area''s coordinates are not degrees' using
            errcode = 'invalid_parameter_value',
            hint = 'Give it its SRID. For metres, use st_buffer(point::geography, metres)::geometry.';
    end if;
    shape := no2.unwrapped(st_setsrid(shape, 4326));
    if no2.has_long_edge(shape) then
        raise 'an edge of the area could run either way round the Earth' using
            errcode = 'invalid_parameter_value',
            hint = 'Add corners along it, so that none is over 180 degrees from the next.';
    end if;
    -- Parts that overlap count once. The default method would leave their overlap out.
    shape := st_makevalid(shape, 'method=structure keepcollapsed=false');
    shape := st_collectionextract(shape, 3);
    if coalesce(st_area(shape), 0) = 0 then
        raise 'the geometry has no area' using
            errcode = 'invalid_parameter_value',
            hint = 'For a point, use no2.at_point, or st_buffer(point::geography, metres)::geometry.';
    end if;
    return st_multi(case when st_isvalid(shape, 0) then shape else st_unaryunion(shape) end);
end
$$;

create or replace function no2.placed(area geometry, out covers no2.cover[], out share_on_grid real)
language plpgsql stable parallel safe set search_path from current
as $$
declare
    shape constant geometry := no2.as_shape(area);
    is_wrapped constant boolean :=
        st_srid(area) in (0, 4326) and st_xmax(area) - st_xmin(area) >= 270;
begin
    covers := array(select no2.covers(shape, ''));
    if cardinality(covers) = 0 then
        perform no2.refuse_off_grid(case when is_wrapped
            then 'the area, whose edges of 270 degrees or more go the short way round,'
            else 'the area' end);
    end if;
    share_on_grid := no2.share_on_grid(shape, covers);
end
$$;

-- The next run loads these zones again from the home's copy.
update no2.zones set source = '' where st_xmax(geom) - st_xmin(geom) >= 270;

do $$
declare
    reader constant text := (select 'no2_reader_' || left(id, 8) from no2.home);
begin
    if to_regrole(reader) is not null then
        execute format('alter role %I connection limit 20', reader);
    end if;
exception when insufficient_privilege then
    -- `no2fill check` reports this.
end
$$;
