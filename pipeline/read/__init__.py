"""Reads granules, gridded files and zones, with one module for each instrument or format."""
