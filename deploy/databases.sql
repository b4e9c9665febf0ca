-- Run once by psql as the superuser. Each database gets an owner who can enter no other.
\getenv no2fill_password NO2FILL_DB_PASSWORD
\getenv prefect_password PREFECT_DB_PASSWORD
set log_min_error_statement = panic;

create role no2fill login createrole password :'no2fill_password';
create database no2fill owner no2fill;
create role prefect login password :'prefect_password';
create database prefect owner prefect;
revoke connect on database no2fill, prefect, postgres, template1 from public;
-- The image makes this one as it starts.
select 'revoke connect on database template_postgis from public'
from pg_database where datname = 'template_postgis' \gexec
alter database no2fill set postgis.gdal_enabled_drivers = 'GTiff PNG';

\connect no2fill
create extension postgis_raster cascade;
\ir ../pipeline/stores/restrict.sql
