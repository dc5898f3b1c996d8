"""Files, data sets, synthetic manifolds and noise."""
