"""The noise model, and the ways to measure it."""
