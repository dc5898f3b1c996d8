"""The processes and threads that share a piece of work."""
