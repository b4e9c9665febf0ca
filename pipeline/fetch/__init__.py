"""Searches remote sources, and downloads their products."""
