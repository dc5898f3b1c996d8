"""Newton's method, L-BFGS, Broyden's method and conjugate gradients."""
