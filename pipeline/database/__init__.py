"""The `no2` schema in PostGIS."""
