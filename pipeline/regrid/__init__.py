"""Measurements onto the home's grid, weighted by overlap."""
