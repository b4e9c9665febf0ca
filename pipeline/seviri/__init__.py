"""The prior as a mosaic of SEVIRI scenes: midday, natural colour, clear pixels only."""
