"""The home: the folder whose files are the truth, and from which Zarr and the database follow."""
