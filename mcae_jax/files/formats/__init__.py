"""One format in each module. `registry.py` lists them."""
