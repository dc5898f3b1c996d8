"""The MCAE paper's networks."""
