"""Turns measured days into filled days."""
