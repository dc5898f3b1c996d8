"""Tells data sets and models apart, and whole files from damaged ones."""

import hashlib

import numpy as np


def fingerprint(*arrays: np.ndarray) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(array.tobytes())
    return digest.hexdigest()[:16]
