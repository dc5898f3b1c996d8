"""The filters that movement labs use, on clips of shape (frames, points, axes)."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.linalg import solveh_banded
from scipy.signal import butter, sosfiltfilt

CUTOFFS = 0.03, 0.045, 0.06, 0.08, 0.1, 0.15, 0.22, 0.3, 0.4, 0.5, 0.7
# In deviations of the noise, and in the data's units.
RELATIVE_GATES, GATES = (5, 8), (100, 150, 220, np.inf)

Smooth = Callable[[np.ndarray], np.ndarray]


def gated(clip: np.ndarray, gate: float) -> np.ndarray:
    """Without the points that lie further than `gate` from a running median."""
    frames = _bridged(clip, "linear")
    middle = pd.DataFrame(frames).rolling(9, center=True, min_periods=1).median().to_numpy()
    distances = np.linalg.norm((frames - middle).reshape(clip.shape), axis=2, keepdims=True)
    return np.where(distances > gate, np.nan, clip)


def butterworth(clip: np.ndarray) -> Iterator[np.ndarray]:
    """At each setting: gaps bridged, then a low-pass of second order in both directions."""
    for frames in map(partial(_bridged, clip), ("linear", "pchip")):
        for cutoff in CUTOFFS:
            yield sosfiltfilt(butter(2, cutoff, output="sos"), frames, axis=0).reshape(clip.shape)


def kalman(clip: np.ndarray) -> Iterator[np.ndarray]:
    """At each setting: the smoother for a velocity that is steady or fades, as one banded solve."""
    columns = clip.reshape(len(clip), -1).T
    for kept in 1, 0.8:
        change = sparse.diags([kept, -1 - kept, 1.0], [0, 1, 2], (len(clip) - 2, len(clip)))
        penalty = np.array([np.pad((change.T @ change).diagonal(k), (0, k)) for k in range(3)])
        for cutoff in CUTOFFS:
            stiffness, smooth = (2 * np.sin(np.pi * cutoff / 2)) ** -4, []
            for column in columns:
                system = stiffness * penalty + np.eye(3, 1) * ~np.isnan(column)
                smooth.append(solveh_banded(system, np.nan_to_num(column), lower=True))
            yield np.transpose(smooth).reshape(clip.shape)


def _bridged(clip: np.ndarray, method: str) -> np.ndarray:
    table = pd.DataFrame(clip.reshape(len(clip), -1))
    return table.interpolate(method, limit_area="inside").ffill().bfill().to_numpy()
