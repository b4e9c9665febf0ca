"""Trains and evaluates models, and lets a home learn from its own days."""
