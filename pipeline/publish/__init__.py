"""Writes filled days and zones to PostGIS."""
