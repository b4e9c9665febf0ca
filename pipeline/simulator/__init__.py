"""Simulated GOME-2 granules over Morocco, and a stand-in Data Store that serves them."""
