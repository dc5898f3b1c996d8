"""The papers' synthetic manifolds, each a function of positions in [0, 1]."""

import numpy as np


def sine(position: np.ndarray) -> np.ndarray:
    """(t, sin t) for t in [−π, π]."""
    t = np.pi * (2 * position - 1)
    return np.stack([t, np.sin(t)], axis=1)


def s_curve(position: np.ndarray) -> np.ndarray:
    """Two three-quarter circles that form an S, projected from a plane onto the unit sphere.

    The paper does not define its curve, so this one is our choice.
    """
    t = 1.5 * np.pi * (2 * position - 1)
    plane = np.stack([np.sin(t) / 2, np.sign(t) * (np.cos(t) - 1) / 2, np.ones_like(t)], axis=1)
    return plane / np.linalg.norm(plane, axis=1, keepdims=True)


def moons(position: np.ndarray) -> np.ndarray:
    """Two interlocked half circles of radius 1. Positions from one half on are on the second."""
    angle, second = 2 * np.pi * position, position[:, None] >= 0.5
    return np.stack([np.cos(angle), np.sin(angle)], axis=1) + second * np.array([1, 0.5])


CURVES = {"sine": sine, "s_curve": s_curve}
