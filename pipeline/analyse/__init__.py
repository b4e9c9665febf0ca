"""Gives maps to users, as query results, files and pictures."""
