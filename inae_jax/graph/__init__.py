"""Neighbour graphs."""
