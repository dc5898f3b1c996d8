"""Checkpoints, run folders, locks, and writes that are whole or not at all."""
