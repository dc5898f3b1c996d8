"""Methods x conditions x coefficients x seeds. Each package hands the runner its methods."""
