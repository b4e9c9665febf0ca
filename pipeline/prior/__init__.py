"""Makes a prior, from SEVIRI scenes or from an imported picture."""
