"""The `inae` command line."""
