"""`mcae_objective`: the whole loss of an autoencoder, fitted to the rows."""
