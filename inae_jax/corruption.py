"""Noisy copies of rows, either fresh at every step or drawn from a fixed few."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from inae_jax.settings import StackSettings


def training_data(settings: StackSettings, rows: np.ndarray, key: Array) -> dict[str, np.ndarray]:
    """What travels in a batch.

    The seeds fix each row's copies, so those are never stored. The coefficients come as data, so
    a new one compiles nothing.
    """
    return {
        "rows": rows,
        "seeds": np.asarray(jax.random.key_data(jax.random.split(key, len(rows)))),
        "noise": np.full((len(rows), 1), settings.noise, np.float32),
        "contraction": np.full(len(rows), settings.contraction, np.float32),
    }


def corrupt(settings: StackSettings, rows: Array, noise: Array, key: Array) -> Array:
    if settings.corruption == "masking":
        return jnp.where(jax.random.bernoulli(key, noise, rows.shape), 0, rows)
    return rows + noise * jax.random.normal(key, rows.shape, rows.dtype)


def fixed_copies(settings: StackSettings, batch: dict, copies: Array) -> Array:
    """Copy number `copies[i]` of each row i."""

    def one(row: Array, noise: Array, seed: Array, copy: Array) -> Array:
        key = jax.random.fold_in(jax.random.wrap_key_data(seed), copy)
        return corrupt(settings, row, noise, key)

    return jax.vmap(one)(batch["rows"], batch["noise"], batch["seeds"], copies)


def draw_copies(settings: StackSettings, batch: dict, key: Array) -> tuple[Array, Array]:
    """One noisy copy of each row, and which of its fixed copies that is (0 for fresh noise)."""
    rows = batch["rows"]
    if settings.copies is None:
        return corrupt(settings, rows, batch["noise"], key), jnp.zeros(len(rows), jnp.int32)
    copies = jax.random.randint(key, (len(rows),), 0, settings.copies)
    return fixed_copies(settings, batch, copies), copies
