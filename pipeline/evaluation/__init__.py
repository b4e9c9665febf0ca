"""Scores models and baselines on measured cells that they are not shown."""
