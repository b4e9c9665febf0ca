"""Learning on site: a candidate, its contest with the current model, and the verdict."""
