"""What curvature costs on this machine: `mcae benchmark` and `benchmark_curvature`."""
