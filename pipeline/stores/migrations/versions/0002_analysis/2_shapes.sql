create type no2.cover as (name text, block integer, cells integer[], km2 double precision[]);
comment on type no2.cover is 'Internal: how much of each cell of a block lies inside a shape.';

create function no2.as_shape(area geometry) returns geometry
language plpgsql stable parallel safe set search_path from current
as $$
declare
    shape geometry := st_force2d(area);
begin
    if area is null then
        raise 'the geometry is NULL' using
            errcode = 'invalid_parameter_value',
            hint = 'If it is a zone''s, compare the name with those in no2.zones.';
    end if;
    if st_srid(shape) not in (0, 4326) and st_perimeter(shape) > 0 then
        -- An edge that is straight in its own CRS is curved in longitude and latitude.
        shape := st_transform(st_segmentize(shape, st_perimeter(shape) / 1000), 4326);
        if st_xmax(shape) - st_xmin(shape) > 180
                and (select west + columns * lon_step > 180 from no2.home) then
            shape := st_shiftlongitude(shape);
        end if;
    end if;
    if st_xmin(shape) < -360 or st_xmax(shape) > 360
            or st_ymin(shape) < -90.001 or st_ymax(shape) > 90.001 then
        raise 'the area''s coordinates are not degrees' using
            errcode = 'invalid_parameter_value',
            hint = 'Give it its SRID. For metres, use st_buffer(point::geography, metres)::geometry.';
    end if;
    -- Parts that overlap count once. The default method would leave their overlap out.
    shape := st_makevalid(st_setsrid(shape, 4326), 'method=structure keepcollapsed=false');
    shape := st_collectionextract(shape, 3);
    if coalesce(st_area(shape), 0) = 0 then
        raise 'the geometry has no area' using
            errcode = 'invalid_parameter_value',
            hint = 'For a point, use no2.at_point, or st_buffer(point::geography, metres)::geometry.';
    end if;
    return st_multi(case when st_isvalid(shape, 0) then shape else st_unaryunion(shape) end);
end
$$;
comment on function no2.as_shape is 'Internal: valid polygons in longitude and latitude.';

create function no2.covers(shape geometry, name text) returns setof no2.cover
language sql stable parallel safe set jit = off
begin atomic
    with pieces as materialized (
        -- In columns and rows from the north-west corner, so that cells have exact edges.
        select st_subdivide(placed, 32) as piece
        from no2.home h, unnest(array[-360, 0, 360]) turn,
            st_transscale(shape, turn - h.west, -h.north, 1 / h.lon_step, -1 / h.lat_step) placed
        where placed && st_makeenvelope(0, 0, h.columns, h.rows, 4326)
    ), parts as materialized (
        select y, x, case when st_covers(piece, cell) then cell else st_intersection(piece, cell) end
            as part
        from no2.home h, pieces,
            generate_series(greatest(floor(st_ymin(piece)), 0)::integer,
                least(ceil(st_ymax(piece)), h.rows)::integer - 1) y,
            generate_series(greatest(floor(st_xmin(piece)), 0)::integer,
                least(ceil(st_xmax(piece)), h.columns)::integer - 1) x,
            st_makeenvelope(x, y, x + 1, y + 1, 4326) cell
        where st_intersects(piece, cell)
    ), cells as (
        -- The area of a small patch of the WGS 84 ellipsoid.
        select y / 16 * ((h.columns + 15) / 16) + x / 16 as block, y % 16 * 16 + x % 16 + 1 as cell,
            sum(st_area(part) * radians(h.lon_step) * radians(h.lat_step) * 6356.752314 ^ 2
                * cosd(lat) / (1 - 0.00669438 * sind(lat) ^ 2) ^ 2) as km2
        from no2.home h, parts,
            lateral (select h.north - h.lat_step * st_y(st_centroid(part)) as lat) middle
        -- Rounding leaves slivers in the cells beside an edge that follows the grid.
        where st_area(part) > 1e-10 * least(st_area(shape) / h.lon_step / h.lat_step, 1)
        group by 1, 2
    )
    select name, block, array_agg(cell order by cell), array_agg(km2 order by cell)
    from cells group by block;
end;
comment on function no2.covers is 'Internal.';

create function no2.share_on_grid(shape geometry, covers no2.cover[]) returns real
language sql stable parallel safe
return (
    select least(round((sum(cell_km2) * 1e6 / (
        -- Each part is centred, since the equal-area projection would wrap a longitude beyond 180.
        select sum(st_area(st_transform(st_translate(
            st_segmentize(geom, 0.02), -(st_xmin(geom) + st_xmax(geom)) / 2, 0), 6933)))
        from st_dump(shape)
    ))::numeric, 4), 1)
    from unnest(covers) c, unnest(c.km2) cell_km2
);
comment on function no2.share_on_grid is 'Internal.';

create function no2.placed(area geometry, out covers no2.cover[], out share_on_grid real)
language plpgsql stable parallel safe set search_path from current
as $$
declare
    shape constant geometry := no2.as_shape(area);
begin
    covers := array(select no2.covers(shape, ''));
    if cardinality(covers) = 0 then
        perform no2.refuse_off_grid('the area');
    end if;
    share_on_grid := no2.share_on_grid(shape, covers);
end
$$;
comment on function no2.placed is 'Internal.';
