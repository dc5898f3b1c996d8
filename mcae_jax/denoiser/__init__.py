"""The `MCAE` estimator. docs/denoising.md explains its stages.

Inside this package rows are flat, centred and measured in units of each column's noise.
"""
