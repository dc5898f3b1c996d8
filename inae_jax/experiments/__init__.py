"""`inae experiment`: the InAE paper's methods and measures, for the shared runner."""
