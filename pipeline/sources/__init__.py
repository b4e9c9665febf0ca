"""Where NO2 comes from: the Data Store, granules and gridded files."""
