"""`mcae_objective`: what it measures, its charts and its loss."""
