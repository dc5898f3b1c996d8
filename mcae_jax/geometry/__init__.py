"""The maths of any callable decoder: derivatives, curvature and its estimators."""
