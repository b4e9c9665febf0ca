"""From a file's or the home's days to a weights file."""
