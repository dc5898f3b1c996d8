"""One family of noise in each module. `kinds.py` lists them."""
