"""The Fréchet mean of latent points: the point whose squared distances to them sum least."""

from functools import partial

import jax
import jax.numpy as jnp

import mcae_jax


def decode(z: jax.Array) -> jax.Array:
    """Half of the unit sphere, seen from its centre. A trained decoder can take its place."""
    return jnp.append(z, 1) / jnp.sqrt(1 + z @ z)


@jax.jit
def improve(mean: jax.Array, zs: jax.Array) -> jax.Array:
    """The mean of the logarithms points down the gradient of the squared distances."""
    velocities = jax.vmap(partial(mcae_jax.log_map, decode, mean))(zs)
    return mcae_jax.exp_map(decode, mean, velocities.mean(axis=0))


# The points lie evenly on a ring around `centre`, which is therefore their mean on the sphere.
centre = jnp.array([0.6, 0.0, 0.8])
across = jnp.array([[0.8, 0.0, -0.6], [0.0, 1.0, 0.0]])
angles = jnp.arange(8) * jnp.pi / 4
ring = 0.8 * centre + 0.6 * jnp.column_stack([jnp.cos(angles), jnp.sin(angles)]) @ across
zs = ring[:, :2] / ring[:, 2:]

mean = zs.mean(axis=0)
plain_error = jnp.linalg.norm(decode(mean) - centre)
for _ in range(6):
    mean = improve(mean, zs)

error = jnp.linalg.norm(decode(mean) - centre)
print(f"distance from the centre: {error:.4f}, and {plain_error:.4f} for the mean of the codes")
