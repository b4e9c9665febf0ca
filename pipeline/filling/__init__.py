"""From measured days to maps, with a home's models."""
