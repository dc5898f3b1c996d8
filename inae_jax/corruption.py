"""Noisy copies of rows, either fresh at every step or drawn from a fixed few."""

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import UInt32

from inae_jax.settings import StackSettings


def corrupt(settings: StackSettings, rows: Array, key: Array) -> Array:
    if settings.corruption == "masking":
        return jnp.where(jax.random.bernoulli(key, settings.noise, rows.shape), 0, rows)
    return rows + settings.noise * jax.random.normal(key, rows.shape, rows.dtype)


def row_seeds(key: Array, rows: int) -> UInt32[Array, "rows words"]:
    """What fixes each row's copies. It travels in the batch, so the copies are never stored."""
    return jax.random.key_data(jax.random.split(key, rows))


def fixed_copies(settings: StackSettings, rows: Array, seeds: Array, copies: Array) -> Array:
    """Copy number `copies[i]` of each row i."""

    def one(row: Array, seed: Array, copy: Array) -> Array:
        return corrupt(settings, row, jax.random.fold_in(jax.random.wrap_key_data(seed), copy))

    return jax.vmap(one)(rows, seeds, copies)


def draw_copies(settings: StackSettings, batch: dict, key: Array) -> tuple[Array, Array]:
    """One noisy copy of each row, and which of its fixed copies that is (0 for fresh noise)."""
    rows = batch["rows"]
    if settings.copies is None:
        return corrupt(settings, rows, key), jnp.zeros(len(rows), jnp.int32)
    copies = jax.random.randint(key, (len(rows),), 0, settings.copies)
    return fixed_copies(settings, rows, batch["seeds"], copies), copies
