"""The model of a recording."""
