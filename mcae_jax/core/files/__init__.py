"""A user's own file: the samples in it, and the same file written again with new values."""
