"""The data sets that configs name."""
