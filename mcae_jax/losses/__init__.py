"""Pure loss terms."""
