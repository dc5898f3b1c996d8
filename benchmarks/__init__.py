"""One script per published figure. Run them from the checkout: `python -m benchmarks.NAME`."""
