"""The whole loss of a minimum-curvature autoencoder. `mcae_objective` fits one to the rows."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from mcae_jax.core.maths.objective import reconstruction_loss
from mcae_jax.core.maths.sharding import normal_like
from mcae_jax.geometry.derivatives import Decoder
from mcae_jax.losses.curvature import curvature_loss
from mcae_jax.losses.denoising import Encoder, checked_pair, sample_batch
from mcae_jax.losses.lazy import when

# The penalty is most of a step's cost, and steers as well at every fourth step.
EVERY = 4
# Fresh noise over the rows' own. Tuned denoising autoencoders take 1 to 1.5 times it.
CORRUPTION = 1.25
# The pull lasts until the encoder has the chart's order, and weighs half the rows' variance.
PULL_STEPS, PULL_WEIGHT = 500, 0.5
# The codes' deviation. Networks of the usual start fit a manifold sooner from 3 than from 1.
CODE_SPREAD = 3
# α has its full weight once the reconstructions have this share of the variance that PCA's have.
WARM_SHARE = 0.6


class Subspace(NamedTuple):
    """Where the signal of flat rows lies. Columns that are not `noisy` pass through."""

    mean: Any
    unit: Any
    axes: Any
    gains: Any
    noisy: Any

    def __call__(self, rows: Any) -> Any:
        flat = rows.reshape(len(rows), -1)
        along = (flat - self.mean[None]) / self.unit[None] @ self.axes
        inside = (along * self.gains[None]) @ self.axes.T
        projected = self.mean[None] + inside * self.unit[None]
        return (flat + self.noisy[None] * (projected - flat)).reshape(rows.shape)


class Chart(NamedTuple):
    """Gives each row the code of the nearest landmark, as measured along `axes`."""

    mean: Any
    axes: Any
    landmarks: Any
    codes: Any

    def __call__(self, rows: Array) -> Array:
        places = (rows.reshape(len(rows), -1) - self.mean[None]) @ self.axes
        nearness = 2 * places @ self.landmarks.T - jnp.sum(self.landmarks**2, axis=1)[None]
        # A product, because explicit meshes cannot look up a table by sharded indices.
        return jax.nn.one_hot(nearness.argmax(axis=1), len(self.codes)) @ self.codes


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, kw_only=True)
class Objective:
    """A pure loss, and a pytree of what it knows of the rows. A part that is None costs nothing.

    Attributes:
        noise: the deviation of the rows' noise, in the shape of a sample.
        alpha: the weight of curvature.
        variance: the rows' summed variance, the error of a network that has learnt nothing.
        knee: the size from which α c counts by its logarithm. By default it is `variance`.
        explained: the share of it that PCA of the same dimension explains.
        options: further arguments of `curvature_loss`, as pairs.
    """

    noise: Any = None
    alpha: Any = None
    variance: Any
    knee: Any = None
    explained: Any = 0.0
    subspace: Subspace | None = None
    chart: Chart | None = None
    points: int | None = field(default=None, metadata={"static": True})
    every: int = field(default=EVERY, metadata={"static": True})
    options: tuple[tuple[str, Any], ...] = field(default=(), metadata={"static": True})

    def __call__(
        self,
        encode: Encoder,
        decode: Decoder,
        batch: ArrayLike,
        key: Array,
        *,
        step: ArrayLike,
        measured: Decoder | None = None,
    ) -> tuple[Array, dict[str, Array]]:
        """The loss and its unweighted terms. Curvature is that of `measured`, if it is given."""
        (noise_key, curvature_key), targets = jax.random.split(key), sample_batch(batch)
        if self.noise is not None and targets.shape[1:] != self.noise.shape:
            raise ValueError(
                f"the objective was made for samples of shape {self.noise.shape}, but the batch "
                f"has shape {targets.shape}"
            )
        encode, decode = checked_pair(encode, decode)
        self = jax.tree.map(partial(_in_type, targets.dtype), self)
        with jax.default_matmul_precision("highest"):
            inputs = targets = self.subspace(targets) if self.subspace else targets
        if self.noise is not None:
            inputs += CORRUPTION * self.noise[None] * normal_like(noise_key, targets)
        zs = jax.vmap(encode)(inputs)
        outputs = jax.vmap(decode)(zs)
        loss = reconstruction_loss(outputs, targets)
        terms, step = {"reconstruction": loss}, jnp.asarray(step)
        is_free = jnp.array(True)
        if self.chart and _is_a_chart_of(zs, self.chart):
            is_free = step >= PULL_STEPS
            terms["chart"] = when(~is_free, partial(_stray, self.chart, zs, targets))
            loss += PULL_WEIGHT * self.variance * terms["chart"]
        if self.alpha is not None:
            weight = self.alpha * warm_up(outputs, targets, self.explained)
            penalty = partial(self._penalty, weight, measured or decode, zs, curvature_key)
            is_due = is_free & (step % self.every == 0) & (self.alpha > 0)
            weighted, terms["curvature"] = when(is_due, penalty)
            loss += weighted
        return loss, terms

    def _penalty(self, weight: Array, decode: Decoder, zs: Any, key: Array) -> tuple[Array, Array]:
        curvature = curvature_loss(decode, zs, key, points=self.points, **dict(self.options))
        # A cusp has a gradient that would stall Adam for good, and the logarithm bounds it.
        # Clipping would cut all the heavy steps back instead.
        knee = self.variance if self.knee is None else self.knee
        damped = knee * jnp.log1p(weight * curvature / knee)
        return self.every * damped, self.every * curvature


def warm_up(outputs: Array, rows: Array, explained: ArrayLike) -> Array:
    """A factor for α that rises to 1 as the reconstructions spread out to the size of the rows.

    Curvature goes as 1 / size², and a new deep network maps all rows to nearly one point.
    """
    reached, wanted = outputs.var(axis=0).sum(), WARM_SHARE * explained * rows.var(axis=0).sum()
    return jax.lax.stop_gradient(jnp.where(reached < wanted, reached / wanted, 1) ** 3)


def _is_a_chart_of(zs: Any, chart: Chart) -> bool:
    """A latent with a form of its own, such as a point on a circle, is left to the networks."""
    return isinstance(zs, Array) and zs.size == len(zs) * chart.codes.shape[1]


def _stray(chart: Chart, zs: Array, rows: Array) -> Array:
    with jax.default_matmul_precision("highest"):
        return reconstruction_loss(zs.reshape(len(zs), -1) / CODE_SPREAD, chart(rows))


def _in_type(dtype: Any, leaf: Any) -> Any:
    return leaf if jnp.result_type(leaf) == jnp.bool else jnp.asarray(leaf, dtype)
