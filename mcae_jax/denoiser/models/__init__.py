"""The denoisers that are blended. None imports another."""
