"""Zarr, the database, and the embedded servers."""
