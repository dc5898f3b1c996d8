"""Autoencoders whose features are denoised, round by round, by diffusion on a graph."""

import lazy_loader

# The public names are in __init__.pyi. Loading them on first use keeps `inae --help` quick.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
