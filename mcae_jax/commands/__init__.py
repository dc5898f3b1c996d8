"""The `mcae` command line, and what it shares with `inae`."""
