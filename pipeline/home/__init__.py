"""The home: the folder that is the source of truth for Zarr and the database."""
