-- Run once by psql as the superuser. Each database gets an owner who can enter no other.
\getenv no2fill_password NO2FILL_DB_PASSWORD
\getenv prefect_password PREFECT_DB_PASSWORD
set log_min_error_statement = panic;

create role no2fill login createrole password :'no2fill_password';
create database no2fill owner no2fill;
create role prefect login password :'prefect_password';
create database prefect owner prefect;
revoke connect on database no2fill, prefect from public;
alter database no2fill set postgis.gdal_enabled_drivers = 'GTiff PNG';

\connect no2fill
create extension postgis_raster cascade;
