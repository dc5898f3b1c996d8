"""Judges denoisers on held-out noisy rows."""
