"""What every other part shares: the grid, days, units, errors, settings and worker processes."""
