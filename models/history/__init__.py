"""The default model: a first guess from earlier days, corrected by a U-Net."""
