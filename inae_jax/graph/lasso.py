"""Many small lassos at once, by an active-set method on their Gram matrices.

Near neighbours are almost collinear, so first-order methods take thousands of steps to settle
which coefficients are zero. This takes about one step per neighbour chosen, and is exact. It
needs float64, so it runs on the host.
"""

import numpy as np

BLOCK_ENTRIES = 2**22
RIDGE = 1e-12
TOLERANCE = 1e-9
STEPS_PER_CANDIDATE = 20


def neighbour_coefficients(x: np.ndarray, neighbours: np.ndarray, sparsity: float) -> np.ndarray:
    """For each row, argmin_c ½ ‖x − c X‖² + λ ‖c‖₁ over its neighbours X (the InAE paper's Eq. 8).

    λ is `sparsity` times the smallest value that would select nothing.
    """
    k = neighbours.shape[1]
    block = max(BLOCK_ENTRIES // (k * max(k, x.shape[1])), 1)
    results = []
    for start in range(0, len(x), block):
        candidates = x[neighbours[start : start + block]].astype(np.float64)
        correlations = _apply(candidates, x[start : start + block])
        penalty = sparsity * np.abs(correlations).max(axis=1, keepdims=True)
        results.append(_solve(candidates @ candidates.mT, correlations, penalty))
    return np.concatenate(results)


def _apply(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return (matrices @ vectors[..., None])[..., 0]


def _solve(gram: np.ndarray, correlations: np.ndarray, penalty: np.ndarray) -> np.ndarray:
    coefficients, signs = np.zeros_like(correlations), np.zeros_like(correlations)
    pending = np.arange(len(gram))
    settled = np.ones(len(gram), bool)  # At the optimum for the signs chosen so far.
    for _ in range(STEPS_PER_CANDIDATE * gram.shape[1]):
        slack = correlations[pending] - _apply(gram[pending], coefficients[pending])
        slack[signs[pending] != 0] = 0
        best = np.abs(slack).argmax(axis=1)
        pull = slack[np.arange(len(pending)), best]
        enters = settled & (np.abs(pull) > penalty[pending, 0] * (1 + TOLERANCE))
        signs[pending[enters], best[enters]] = np.sign(pull[enters])
        pending = pending[enters | ~settled]
        if not len(pending):
            break
        coefficients[pending], signs[pending], settled = _descend(
            gram[pending],
            correlations[pending] - penalty[pending] * signs[pending],
            coefficients[pending],
            signs[pending],
        )
    return coefficients


def _descend(
    gram: np.ndarray, right_side: np.ndarray, start: np.ndarray, signs: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Moves towards the optimum for these signs, as far as the first coefficient to reach zero."""
    active = signs != 0
    system = gram * (active[:, :, None] & active[:, None, :])
    diagonal = np.einsum("nii->ni", system)
    diagonal[:] = np.where(active, diagonal * (1 + RIDGE), 1)
    goal = np.linalg.solve(system, (right_side * active)[..., None])[..., 0]
    crosses = goal * signs < 0
    shares = np.divide(start, start - goal, out=np.ones_like(start), where=crosses)
    share = shares.min(axis=1, keepdims=True)
    stays = active & ~(crosses & (shares == share))
    return (start + share * (goal - start)) * stays, signs * stays, ~crosses.any(axis=1)
