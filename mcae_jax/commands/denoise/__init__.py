"""`mcae denoise` and `mcae embed`."""
