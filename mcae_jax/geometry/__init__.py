"""Curvature, frames, projection and paths, for any callable decoder."""
