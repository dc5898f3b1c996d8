"""The InAE paper's measures of graphs and of features."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy import linalg
from sklearn.svm import LinearSVC

from inae_jax.graph.graph import Graph

SVM_PENALTIES = (0.01, 0.03, 0.1, 0.3, 1.0)
SVM_VARIANCE = 50


def neighbour_ratios(graph: Graph, labels: np.ndarray) -> tuple[float, float]:
    """N_ratio and C_ratio: the share of a node's neighbours, and of its weight, in its own class.

    Both are means over the nodes that have neighbours.
    """
    pairs = np.asarray(graph.pairs)
    owners, agree = pairs.ravel(), np.repeat(labels[pairs[:, 0]] == labels[pairs[:, 1]], 2)

    def share(weights: np.ndarray) -> float:
        totals = np.bincount(owners, weights)
        return float(np.mean(np.bincount(owners, weights * agree)[totals > 0] / totals[totals > 0]))

    return share(np.ones(len(owners))), share(np.repeat(np.asarray(graph.weights), 2))


def fisher_eigenvalue(features: np.ndarray, labels: np.ndarray) -> float:
    """The largest eigenvalue of S_w⁻¹ S_b. A slight ridge covers constant features."""
    features = features.reshape(len(features), -1).astype(np.float64)
    classes, index = np.unique(labels, return_inverse=True)
    means = np.stack([features[labels == label].mean(axis=0) for label in classes])[index]
    within, between = features - means, means - features.mean(axis=0)
    scatter = within.T @ within
    ridge = (1e-9 * np.trace(scatter) / len(scatter) or 1e-30) * np.eye(len(scatter))
    return float(linalg.eigvalsh(between.T @ between, scatter + ridge)[-1])


def linear_svm(
    features: np.ndarray, labels: np.ndarray, penalty: float
) -> Callable[[np.ndarray], np.ndarray]:
    """Features are centred and share one scale, so the same C suits pixels and hidden units."""
    centre, scale = features.mean(axis=0), np.sqrt(features.var(axis=0).sum() / SVM_VARIANCE) or 1

    def prepared(rows: np.ndarray) -> np.ndarray:
        return ((rows - centre) / scale).reshape(len(rows), -1)

    # The dual solver draws from one generator for the whole process, so threads would disturb it.
    model = LinearSVC(C=penalty, dual=False, tol=0.01).fit(prepared(features), labels)
    return lambda rows: model.predict(prepared(rows))


def svm_errors(
    train: tuple[np.ndarray, np.ndarray],
    validation: tuple[np.ndarray, np.ndarray],
    test: tuple[np.ndarray, np.ndarray],
) -> tuple[float, float]:
    """A linear SVM's share of errors on the validation rows, which choose C, and on the test rows.

    Each argument is (features, labels).
    """
    models = [linear_svm(*train, penalty) for penalty in SVM_PENALTIES]
    errors = [float(np.mean(model(validation[0]) != validation[1])) for model in models]
    return min(errors), float(np.mean(models[np.argmin(errors)](test[0]) != test[1]))


def can_score(labels: Sequence[np.ndarray | None]) -> bool:
    """Whether the training, validation and test labels are all there and name classes."""
    if any(part is None or not len(part) for part in labels):
        return False
    train = np.asarray(labels[0])
    whole = train.dtype.kind != "f" or not (train % 1).any()
    return whole and len(np.unique(train)) > 1
