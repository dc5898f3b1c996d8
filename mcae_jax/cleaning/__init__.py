"""`mcae denoise` and `mcae embed`: the estimator on a user's file, and a page about the result."""
