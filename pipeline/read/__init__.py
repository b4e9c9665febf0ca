"""Reads a file into footprints or cells, with one module for each instrument or gridded format."""
