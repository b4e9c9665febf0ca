"""Whether the maps of today can be trusted."""
