"""The runner of both papers' experiments, and the MCAE paper's methods and measures."""
