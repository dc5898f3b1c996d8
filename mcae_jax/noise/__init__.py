"""Principal axes, and the level and the family of noise in rows."""
