"""One module for each format. `registry.py` lists them."""
