"""The networks, their training and the shipped weights, all of which work on plain arrays."""
