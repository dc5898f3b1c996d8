"""`mcae experiment`: the MCAE paper's methods, measures and figures, for the shared runner."""
