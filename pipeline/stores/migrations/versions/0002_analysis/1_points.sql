create function no2.check_period(first date, last date) returns void
language plpgsql immutable parallel safe
as $$
begin
    if num_nulls(first, last) > 0 or first > last or not isfinite(first) or not isfinite(last) then
        raise 'a period needs a first day that is not after the last'
            using errcode = 'invalid_parameter_value';
    end if;
    if last - first >= 36525 then
        raise 'the period from % to % is over the limit of 100 years', first, last
            using errcode = 'invalid_parameter_value';
    end if;
end
$$;
comment on function no2.check_period is 'Internal.';

create function no2.refuse_off_grid(what text) returns void
language plpgsql stable parallel safe
as $$
begin
    raise '% is off the grid', what using
        errcode = 'invalid_parameter_value',
        hint = (
            select format(
                'Longitude comes first. The grid spans longitude %s to %s and latitude %s to %s.',
                west::real, (west + columns * lon_step)::real,
                (north - rows * lat_step)::real, north::real)
            from no2.home);
end
$$;
comment on function no2.refuse_off_grid is 'Internal.';

create or replace function no2.at_point(
    lon double precision, lat double precision, first date, last date)
returns table (day date, no2 real, sigma real, observed boolean, provisional boolean)
language plpgsql stable parallel safe set jit = off
as $$
declare
    grid no2.home;
    -- A point on an edge belongs to the cell to its east or south, whatever the rounding.
    slack constant double precision := 1e-7;
    x double precision;
    y double precision;
    cell_column integer;
    cell_row integer;
    cell_block integer;
    cell integer;
begin
    perform no2.check_period(first, last);
    select * into strict grid from no2.home;
    x := lon - grid.west + slack * grid.lon_step;
    x := (x - 360 * floor(x / 360)) / grid.lon_step;
    y := (grid.north - lat) / grid.lat_step + slack;
    if (lon between -180 and 360 and x <= grid.columns + 2 * slack
            and y between 0 and grid.rows + 2 * slack) is not true then
        perform no2.refuse_off_grid(format('longitude %s, latitude %s',
            coalesce(lon::text, 'NULL'), coalesce(lat::text, 'NULL')));
    end if;
    cell_column := least(floor(x), grid.columns - 1);
    cell_row := least(floor(y), grid.rows - 1);
    cell_block := cell_row / 16 * ((grid.columns + 15) / 16) + cell_column / 16;
    cell := cell_row % 16 * 16 + cell_column % 16 + 1;
    return query
    select first + n, b.* from generate_series(0, last - first) n
    left join lateral (
        select t.no2[cell], nullif(t.sigma[cell], 'NaN'), t.observed[cell], d.provisional
        from no2.blocks t join no2.days d on d.day = t.day
        where t.day = first + n and t.block = cell_block offset 0
    ) b on true
    order by n;
end
$$;

create function no2.to_mol_m2(molecules_cm2 double precision) returns double precision
language sql immutable strict parallel safe
return molecules_cm2 / 6.02214076e19::double precision;
comment on function no2.to_mol_m2 is 'A column or its sigma, from molecules/cm2 to mol/m2.';

create function no2.to_du(molecules_cm2 double precision) returns double precision
language sql immutable strict parallel safe
return molecules_cm2 / 2.6867e16::double precision;
comment on function no2.to_du is 'A column or its sigma, from molecules/cm2 to Dobson units.';
