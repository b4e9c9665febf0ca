"""Fetches, reads, regrids, fills, stores and publishes NO2 maps."""
