"""Errors as they are reported."""

import math

import numpy as np


def mse(estimate: np.ndarray, truth: np.ndarray) -> float:
    """The mean squared error per coordinate."""
    return float(np.mean(np.square(estimate - truth, dtype=np.float64)))


def psnr(error: float) -> float:
    """A mean squared error in decibels, for a peak value of 1."""
    return -10 * math.log10(error) if error else math.inf
