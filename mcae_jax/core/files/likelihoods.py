"""How sure a tracker was of each of its points."""

import numpy as np

from mcae_jax.core.files.coordinates import companions
from mcae_jax.core.files.document import Document
from mcae_jax.core.files.numbers import parse_column


def likelihoods_of(document: Document) -> np.ndarray | None:
    """From 0 to 1, in the shape of its values, with NaN for a value that has none."""
    if not (names := document.names):
        return getattr(document, "likelihoods", None)
    kept = [
        parse_column([c.replace(",", ".") for c in cells], ".", ())[0] for _, cells in document.kept
    ]
    numbers = [*document.values.T, *kept]
    points, confidences, _ = companions(names + [name for name, _ in document.kept], numbers)
    found = np.full(document.values.shape, np.nan)
    for point in (p for p in points if p[0] in confidences and max(p) < len(names)):
        own = numbers[confidences[point[0]]]
        found[:, point] = own[:, None] / (100 if (own > 1.5).any() else 1)
    return None if np.isnan(found).all() else found.clip(0, 1)
