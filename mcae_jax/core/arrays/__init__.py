"""Samples as rows, in memory or on disk."""
