import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from mcae_jax import compose, reconstruction_loss

KEY = jax.random.key(0)


def draw(x, key):
    return jax.random.uniform(key)


def test_reconstruction_sums_within_rows_and_averages_over_them():
    assert (
        reconstruction_loss(np.zeros((2, 3, 4), np.uint8), np.full((2, 3, 4), 20, np.uint8)) == 4800
    )


def test_reconstruction_refuses_to_broadcast():
    with pytest.raises(ValueError, match="same shape"):
        reconstruction_loss(jnp.zeros((4, 1)), jnp.zeros(4))


def test_weights_may_be_traced_or_functions():
    @jax.jit
    @chex.assert_max_traces(1)
    def total(alpha):
        terms = {"a": (alpha, lambda x, key: x), "b": (lambda x, key: 10 * x, lambda x, key: x**2)}
        return compose(terms)(2.0, KEY)

    assert total(1.0) == (82, {"a": 2, "b": 4})
    assert total(3.0) == (86, {"a": 2, "b": 4})


def test_each_term_keeps_its_own_key_when_others_are_added():
    _, alone = compose({"a": (1, draw)})(0, KEY)
    _, together = compose({"b": (1, draw), "a": (1, draw)})(0, KEY)
    assert alone["a"] == together["a"] != together["b"]


def test_malformed_terms_are_named():
    with pytest.raises(ValueError, match="another name"):
        compose({"step": (1, draw)})
    with pytest.raises(ValueError, match="'a' must be a pair"):
        compose({"a": draw})
    with pytest.raises(ValueError, match="'rows' and its weight must be scalars"):
        compose({"rows": (1, lambda x, key: x)})(jnp.ones(3), KEY)


ROWS = np.arange(6.0).reshape(2, 3)


@pytest.mark.parametrize(
    "arrange",
    [
        lambda x: {"a": x[:, 0], "b": [x[:, 1:]]},
        lambda x: tuple(x.T),
        lambda x: [x[:, :1], x[:, 1:]],
        lambda x: tuple(map(tuple, x.tolist())),
    ],
    ids=["dict", "tuple of outputs", "list of outputs", "plain numbers"],
)
def test_reconstruction_is_the_same_however_the_values_are_arranged(arrange):
    assert reconstruction_loss(arrange(ROWS), arrange(0 * ROWS)) == 55 / 2


def test_a_list_of_like_arrays_is_rows_and_says_so():
    with pytest.warns(UserWarning, match="read as rows"):
        assert reconstruction_loss(list(ROWS), list(0 * ROWS)) == 55 / 2


def test_pytrees_that_do_not_match_are_refused():
    with pytest.raises(ValueError, match="one structure"):
        reconstruction_loss({"a": ROWS}, ROWS)
    with pytest.raises(ValueError, match="samples as rows"):
        reconstruction_loss(*[{"a": ROWS, "b": ROWS.T}] * 2)
