"""Rows, vectors and their place on the devices."""
