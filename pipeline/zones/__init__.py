"""Named areas for analysts."""
