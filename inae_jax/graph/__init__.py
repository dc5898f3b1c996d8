"""Neighbour graphs: exact search, sparse selection, weights and the Laplacian."""
