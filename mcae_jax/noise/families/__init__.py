"""One file for each family of noise. `noise/kinds.py` lists them."""
