"""The minimum-curvature autoencoder on the principal axes, its loss, and its groups of codes."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial
from scipy.spatial import KDTree

from mcae_jax.arrays.rows import in_blocks
from mcae_jax.denoiser.models.training import held_out_error
from mcae_jax.geometry.exact import extrinsic_curvature
from mcae_jax.geometry.geodesics import Geodesic, geodesic
from mcae_jax.geometry.projection import by_newton
from mcae_jax.geometry.support import MOST_CODES
from mcae_jax.losses.terms import reconstruction_loss, when
from mcae_jax.networks.dense import correction, init_correction
from mcae_jax.noise.axes import Axes
from mcae_jax.objective.loss import CORRUPTION, Objective

FEWEST_ROWS, MOST_NEIGHBOURS = 10, 16
# An outlier's neighbourhood is more than this many times as wide as its furthest neighbour's.
OUTLYING = 3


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
        weights = jnp.ones_like(coefficients)
        return by_newton(self.decode, coefficients, weights, z, iterations).value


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


@dataclass(frozen=True)
class MinimumCurvature:
    """The objective, with a pull to a chart. `data["start"]` is the untrained manifold."""

    points: int

    def loss(self, params: Any, batch: tuple[Array, Array], data: dict, key: Array) -> Array:
        manifold: Manifold = data["start"]._replace(params=params)
        rows, chart = batch
        squared_radius = jnp.sum(manifold.axes.variances * manifold.axes.gains)

        def with_flat_slots(z: Array) -> Array:
            # Unused coordinates become a flat factor, which has full rank and adds no curvature.
            return jnp.append(manifold.decode(z), z * (1 - manifold.active) * manifold.scale)

        def strays() -> Array:
            return reconstruction_loss(manifold.encode(rows) * manifold.scale, chart)

        objective = Objective(
            corruption=CORRUPTION * data["level"] * data["corrupt"],
            weight=data["alpha"] * squared_radius,
            variance=manifold.axes.variances.sum(),
            points=self.points,
        )
        loss, _ = objective(
            manifold.encode, manifold.decode, rows, key, step=data["step"], measured=with_flat_slots
        )
        return (loss + when(data["guide"] > 0, strays)) / manifold.scale**2

    def score(self, params: Any, data: dict) -> Array:
        manifold = data["start"]._replace(params=params)
        return held_out_error(lambda row: manifold.decode(manifold.encode(row)), data)


def group_means(codes: np.ndarray) -> np.ndarray:
    """The means of disjoint groups of at least `FEWEST_ROWS` distinct codes (microaggregation).

    They do not depend on the order of the codes. Outliers are left out, since the mean of their
    group would point to them. Codes that fill fewer than two groups give an empty array.
    """
    codes = np.unique(codes[np.isfinite(codes).all(axis=1)], axis=0).astype(np.float64)
    if len(codes) >= FEWEST_ROWS:
        radii, furthest = KDTree(codes).query(codes, [FEWEST_ROWS])
        codes = codes[(radii <= OUTLYING * radii[furthest[:, 0]])[:, 0]]
    if len(codes) < 2 * FEWEST_ROWS:
        return np.zeros(0)
    return np.array([group.mean(axis=0) for group in _groups(codes)], np.float32)


def support_around(means: np.ndarray) -> np.ndarray:
    """Random codes that fill the space between neighbouring means.

    A geodesic sees no hole that is narrower than several spacings of its support, so the means
    alone would be too coarse.
    """
    random, (count, dimension) = np.random.default_rng(0), means.shape
    ranks = np.arange(2, 2 + min(2 * dimension, count - 1, MOST_NEIGHBOURS))
    distances, nearest = KDTree(means).query(means, ranks)
    offsets = means[nearest] - means[:, None]
    # No offset may reach across a hole. So each is as short as the shortest, and counts only if no
    # third mean is nearer to both its ends (Toussaint's relative neighbourhood graph).
    between = np.linalg.norm(offsets[:, None] - offsets[:, :, None], axis=3)
    hidden = np.any(np.maximum(between, distances[:, None]) < distances[..., None], axis=2)
    offsets *= (~hidden * distances[:, :1] / distances)[..., None]
    own = np.arange(min(MOST_CODES, 3 * FEWEST_ROWS * count // 2)) % count
    weights = random.uniform(-0.5, 0.5, (len(own), len(ranks)))
    return (means[own] + np.einsum("nk,nkm->nm", weights, offsets[own])).astype(np.float32)


def _groups(codes: np.ndarray) -> Iterator[np.ndarray]:
    """Cuts across the first principal axis, where that leaves the least variance within parts."""
    pending = [codes]
    while pending:
        if (count := len(part := pending.pop())) < 2 * FEWEST_ROWS:
            yield part
            continue
        centred = part - part.mean(axis=0)
        order = np.argsort(centred @ np.linalg.svd(centred, full_matrices=False)[2][0])
        sizes = np.arange(FEWEST_ROWS, count - FEWEST_ROWS + 1)
        sums = np.cumsum(centred[order], axis=0)[sizes - 1]
        between = np.sum(sums**2, axis=1) / (sizes * (count - sizes))
        pending += np.split(part[order], [sizes[between.argmax()]])
