"""The minimum-curvature autoencoder, on the principal axes."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from mcae_jax.core.arrays.blocks import in_blocks
from mcae_jax.denoiser.models.layers import correction, init_correction
from mcae_jax.geometry.exact import extrinsic_curvature
from mcae_jax.geometry.geodesics import Geodesic, geodesic
from mcae_jax.geometry.projection import by_newton
from mcae_jax.noise.axes import Axes


class Manifold(NamedTuple):
    """Starts as PCA. Its methods map between coefficients on `axes` and latent points.

    Only the latent coordinates where `active` is 1 are used, so that one compiled step can try
    several dimensions. `scale` brings them to about unit size.
    """

    params: Any
    axes: Axes
    active: np.ndarray
    scale: np.ndarray

    @property
    def dimension(self) -> int:
        return int(self.active.sum())

    @property
    def is_flat(self) -> bool:
        return not self.params["decoder"]["Dense_2"]["kernel"].any()

    def trimmed(self) -> "Manifold":
        """Without the unused coordinates, each of which would cost a derivative in `code`."""
        used, params = np.s_[: self.dimension], jax.tree.map(np.asarray, self.params)
        params["down"], params["up"] = params["down"][:, used], params["up"][used]
        last, first = params["encoder"]["Dense_2"], params["decoder"]["Dense_0"]
        last["kernel"], last["bias"] = last["kernel"][:, used], last["bias"][used]
        first["kernel"] = first["kernel"][used]
        return self._replace(params=params, active=self.active[used])

    def encode(self, coefficients: Array) -> Array:
        x = coefficients * self.axes.gains / self.scale
        return (x @ self.params["down"] + correction(self.params["encoder"], x)) * self.active

    def decode(self, z: Array) -> Array:
        z = z * self.active
        # An axis bends by no more than the rows vary along it.
        reach = jnp.minimum(jnp.sqrt(self.axes.variances), self.scale)
        flat = z @ self.params["up"] * self.scale * (self.axes.variances > 0)
        return flat + correction(self.params["decoder"], z) * reach

    def code(self, iterations: int, coefficients: Array) -> Array:
        """The encoder's, or after `iterations` of Newton's method the nearest point's."""
        z = self.encode(coefficients)
        if not iterations:
            return z
        # Every coordinate of these charts is in use, so none needs to be held.
        return by_newton(
            self.decode, coefficients, jnp.ones_like(coefficients), z, iterations
        ).value


def flat_manifold(axes: Axes, dimension: int, slots: int, seed: int) -> Manifold:
    size = len(axes.gains)
    width = 64 if size <= 16 else 128
    encoder_seed, decoder_seed = np.random.SeedSequence(seed).generate_state(2).tolist()
    params = {
        "down": np.eye(size, slots, dtype=np.float32),
        "up": np.eye(slots, size, dtype=np.float32),
        "encoder": init_correction(size, width, slots, encoder_seed),
        "decoder": init_correction(slots, width, size, decoder_seed),
    }
    scale = np.sqrt(max(axes.variances[:dimension].mean(), 1), dtype=np.float32)
    return Manifold(params, axes, (np.arange(slots) < dimension).astype("f"), np.asarray(scale))


@partial(jax.jit, static_argnames="iterations")
def encode_point(manifold: Manifold, row: Array, iterations: int) -> Array:
    with jax.default_matmul_precision("highest"):
        return manifold.code(iterations, manifold.axes.coefficients(row))


@jax.jit
def decode_point(manifold: Manifold, z: Array) -> Array:
    """`z` need not have the unused coordinates."""
    with jax.default_matmul_precision("highest"):
        return manifold.axes.rows(manifold.decode(jnp.pad(z, (0, len(manifold.active) - len(z)))))


def encode_rows(manifold: Manifold, rows: np.ndarray, iterations: int) -> np.ndarray:
    encode = partial(_encode_block, _on_device(manifold), iterations)
    return in_blocks(encode, manifold.axes.coefficients(rows))[:, : manifold.dimension]


def decode_rows(manifold: Manifold, zs: np.ndarray) -> np.ndarray:
    decode = partial(_decode_block, _on_device(manifold))
    zs = np.pad(zs.astype(np.float32), [(0, 0), (0, len(manifold.active) - zs.shape[1])])
    return manifold.axes.rows(in_blocks(decode, zs).astype(np.float64))


def _on_device(manifold: Manifold) -> Manifold:
    return jax.device_put(manifold._replace(axes=manifold.axes.bare()))


def reconstruct(manifold: Manifold, rows: np.ndarray, iterations: int) -> np.ndarray:
    return decode_rows(manifold, encode_rows(manifold, rows, iterations))


@partial(jax.jit, static_argnums=1)
def _encode_block(manifold: Manifold, iterations: int, coefficients: Array) -> Array:
    with jax.default_matmul_precision("highest"):
        return jax.vmap(partial(manifold.code, iterations))(coefficients)


@jax.jit
def _decode_block(manifold: Manifold, zs: Array) -> Array:
    with jax.default_matmul_precision("highest"):
        return manifold.decode(zs)


@jax.jit
def curvatures(manifold: Manifold, stretch: Partial, zs: Array) -> Array:
    """Of the manifold as `stretch` maps it."""
    return jax.vmap(partial(extrinsic_curvature, lambda z: stretch(decode_point(manifold, z))))(zs)


@jax.jit
def shortest_path(
    manifold: Manifold, stretch: Partial, a: Array, b: Array, codes: Array | None
) -> Geodesic:
    """On the manifold as `stretch` maps it."""
    return geodesic(lambda z: stretch(decode_point(manifold, z)), a, b, steps=129, support=codes)
