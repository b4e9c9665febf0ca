"""Simulated instruments and a stand-in Data Store, for the demo and the tests."""
