"""Puts footprints or cells on the home's grid, and decides which input wins."""
