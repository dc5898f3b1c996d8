"""The current format of a saved `MCAE`, and all that is known of older ones."""
