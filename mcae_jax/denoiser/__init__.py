"""The `MCAE` estimator, an application of the library."""
