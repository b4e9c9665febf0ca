"""Training on real measurements, hidden under the real gaps of other days."""
