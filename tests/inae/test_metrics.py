import numpy as np
import pytest

from inae_jax import Graph
from inae_jax.metrics import fisher_eigenvalue, neighbour_ratios, svm_errors


def test_neighbour_ratios_of_a_path():
    path = Graph.from_scipy([[0, 3, 0], [3, 0, 1], [0, 1, 0]])
    expected = (1 + 1 / 2 + 0) / 3, (1 + 3 / 4 + 0) / 3
    assert neighbour_ratios(path, np.array([7, 7, 8])) == pytest.approx(expected)


def test_fisher_eigenvalue_ignores_a_constant_feature():
    features = np.array([[-4, 1], [-2, 1], [2, 1], [4, 1]])
    assert fisher_eigenvalue(features, np.array([0, 0, 1, 1])) == pytest.approx(9)


def test_svm_error_is_measured_on_the_test_rows():
    x, labels = np.array([[-2.0], [-1], [1], [2]]), np.array([0, 0, 1, 1])
    assert svm_errors((x, labels), (x, labels), (x, np.array([0, 0, 1, 0]))) == (0, 0.25)
