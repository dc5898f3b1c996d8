"""Points between and just beyond pairs of latent points."""

import jax
from jax import Array
from jaxtyping import Float

MIXUP_ETA = 0.2


def mixup(
    zs: Float[Array, "batch m"], key: Array, eta: float = MIXUP_ETA, points: int | None = None
) -> Float[Array, "points m"]:
    """δ z₁ + (1 − δ) z₂ for δ uniform on [−η, 1 + η], pairing the batch with a permutation."""
    if points is not None and points < 1:
        raise ValueError(f"points must be at least 1, or None for the whole batch, not {points}")
    first_key, second_key, share_key = jax.random.split(key, 3)
    first = zs[jax.random.permutation(first_key, len(zs))[:points]]
    second = zs[jax.random.permutation(second_key, len(zs))[:points]]
    share = jax.random.uniform(share_key, (len(first), 1), zs.dtype, -eta, 1 + eta)
    return share * first + (1 - share) * second
