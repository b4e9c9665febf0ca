create type no2.cell_sum as (
    cell integer, counted bigint, no2 double precision, sigma double precision,
    variance double precision, observed bigint
);
comment on type no2.cell_sum is 'Internal: a cell of a block, summed over days.';

create function no2.cell_sums(chosen_block integer, chosen_days date[], observed_only boolean)
returns setof no2.cell_sum
language sql stable parallel safe
begin atomic
    -- Reading these rows again for each cell is quicker than grouping their unnested cells.
    with held as materialized (
        select no2, sigma, observed from no2.blocks
        where day = any(chosen_days) and block = chosen_block
    )
    select cell, sums.* from generate_series(1, 256) cell, lateral (
        select count(*), sum(no2[cell]::double precision), sum(sigma[cell]::double precision),
            sum(sigma[cell]::double precision * sigma[cell]), count(*) filter (where observed[cell])
        from held where not observed_only or observed[cell]
    ) sums
    where cardinality(chosen_days) > 0;
end;
comment on function no2.cell_sums is 'Internal.';

-- A long mean is made of these sums and of the days that they lack. So it is right without them.
create table no2.summed_months (month date primary key, days date[] not null);
comment on table no2.summed_months is 'Internal: the final days that no2.month_sums holds.';

create table no2.month_sums (
    month date references no2.summed_months on delete cascade,
    block integer,
    no2 double precision[] not null,
    sigma double precision[] not null,
    variance double precision[] not null,
    observed smallint[] not null,
    primary key (month, block)
);
alter table no2.month_sums alter no2 set storage plain, alter sigma set storage plain,
    alter variance set storage plain, alter observed set storage plain;
comment on table no2.month_sums is 'Internal: no2.cell_sums of each month that has ended.';

create function no2.forget_month() returns trigger
language plpgsql
as $$
begin
    delete from no2.summed_months where old.day = any(days);
    return null;
end
$$;
comment on function no2.forget_month is 'Internal.';
create trigger forget_month after update or delete on no2.days
for each row execute function no2.forget_month();

create view no2.unsummed_months as
select month, array_agg(day order by day) as days
from no2.days, lateral (select day - extract(day from day)::integer + 1 as month) m
where not provisional
    and month + interval '1 month - 1 day' <= (select max(day) from no2.days where not provisional)
group by month
except table no2.summed_months;
comment on view no2.unsummed_months is 'Internal: ended months whose sums are missing or lack days.';

create function no2.sums_of_month(chosen_month date, chosen_days date[]) returns setof no2.month_sums
language sql stable parallel safe set jit = off
begin atomic
    select chosen_month, block, sums.*
    from no2.home, generate_series(0, ((rows + 15) / 16) * ((columns + 15) / 16) - 1) block, lateral (
        select array_agg(no2 order by cell), array_agg(sigma order by cell),
            array_agg(variance order by cell), array_agg(observed::smallint order by cell)
        from no2.cell_sums(block, chosen_days, false)
    ) sums;
end;
comment on function no2.sums_of_month is 'Internal.';

create function no2.sum_month(chosen_month date, chosen_days date[]) returns void
language sql
begin atomic
    delete from no2.summed_months where month = chosen_month;
    insert into no2.summed_months values (chosen_month, chosen_days);
    insert into no2.month_sums select * from no2.sums_of_month(chosen_month, chosen_days);
end;
comment on function no2.sum_month is 'Internal: call it only while no day is being published.';

create function no2.mean_map_of(expected date[], with_provisional boolean, observed_only boolean)
returns raster
language plpgsql stable parallel safe set search_path from current set jit = off
as $$
declare
    mapped constant date[] := array(
        select day from no2.days where day = any(expected) and (with_provisional or not provisional));
    months constant date[] := array(
        select month from no2.summed_months where days <@ mapped and not observed_only);
    other_days constant date[] := array(
        select unnest(mapped)
        except select unnest(days) from no2.summed_months where month = any(months) order by 1);
    result raster := no2.blank_map(5);
    width constant integer := st_width(result);
    height constant integer := st_height(result);
    model constant no2.error_model := (select e from no2.error_model e);
    bands record;
begin
    result := st_setvalues(result, 4, 1, 1, width, height, cardinality(mapped));
    result := st_setvalues(result, 5, 1, 1, width, height, cardinality(expected));
    if cardinality(mapped) = 0 then
        return st_setvalues(result, 3, 1, 1, width, height, 0);
    end if;
    select array_agg(no2 order by y) as no2, array_agg(sigma order by y) as sigma,
        array_agg(observed order by y) as observed
    into bands
    from (
        select y, array_agg(coalesce(no2, -9999) order by x) as no2,
            array_agg(coalesce(no2.period_sigma(model, no2, sigma, sigma, variance), -9999)
                order by x) as sigma,
            array_agg(observed order by x) as observed
        from generate_series(0, (height - 1) / 16) down, generate_series(0, (width - 1) / 16) across,
        lateral (select down * ((width + 15) / 16) + across as number) b,
        lateral (
            with summed as materialized (
                select * from no2.month_sums where month = any(months) and block = b.number
            )
            select 16 * down + (cell - 1) / 16 as y, 16 * across + (cell - 1) % 16 as x,
                sum(no2) / sum(counted) as no2, sum(sigma) / sum(counted) as sigma,
                sum(variance) / sum(counted) ^ 2 as variance, sum(observed) as observed
            from (
                select cell, counted::double precision, no2, sigma, variance,
                    observed::double precision
                from no2.cell_sums(b.number, other_days, observed_only)
                union all
                select cell, cardinality(mapped) - cardinality(other_days), sums.*
                from generate_series(1, 256) cell, lateral (
                    select sum(no2[cell]), sum(sigma[cell]), sum(variance[cell]), sum(observed[cell])
                    from summed
                ) sums
                where cardinality(months) > 0
            ) parts
            group by cell
        ) means
        where y < height and x < width
        group by y
    ) lines;
    result := st_setvalues(result, 1, 1, 1, bands.no2);
    result := st_setvalues(result, 2, 1, 1, bands.sigma);
    return st_setvalues(result, 3, 1, 1, bands.observed);
end
$$;
comment on function no2.mean_map_of is 'Internal: no2.mean_map of any set of days.';

create or replace function no2.mean_map(
    first date, last date, with_provisional boolean = false, observed_only boolean = false)
returns raster
language sql stable parallel safe
begin atomic
    select no2.check_period(first, last);
    select no2.mean_map_of(
        array(select first + generate_series(0, last - first)), with_provisional, observed_only);
end;

select no2.sum_month(month, days) from no2.unsummed_months;
