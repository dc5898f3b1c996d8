"""What pure terms stand on. It takes callables and arrays."""
