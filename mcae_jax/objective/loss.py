"""The whole loss of a minimum-curvature autoencoder. `mcae_objective` fits one to the rows."""

from dataclasses import dataclass, field
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from mcae_jax.arrays.devices import normal_like
from mcae_jax.geometry.derivatives import Decoder
from mcae_jax.losses.baselines import Encoder, checked_pair, sample_batch
from mcae_jax.losses.curvature import curvature_loss
from mcae_jax.losses.terms import reconstruction_loss, when
from mcae_jax.objective.adapter import Adapted, Adapter, in_type, is_adapted
from mcae_jax.objective.parts import Chart, Subspace, read_fields, write_fields
from mcae_jax.objective.topology import in_even_charts

# The penalty is most of a step's cost, and steers as well at every fourth step.
EVERY = 4
# Fresh noise over the rows' own. Tuned denoising autoencoders take 1 to 1.5 times it.
CORRUPTION = 1.25
# The pull lasts until the encoder has the chart's order.
PULL_STEPS = 500
# The codes' deviation. A wider chart takes a new encoder too long to reach.
CODE_SPREAD = 2
# Codes within this share of it are left alone, since only their order is wanted.
SLACK = 0.25
# α has its full weight once the reconstructions have this share of the variance that PCA's have.
WARM_SHARE = 0.6

STATIC = {"static": True}


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Objective:
    """A pure loss, and a pytree of what it knows of the rows. Printing it shows its choices."""

    # With an adapter, the others are in its standard units. A part that is None costs nothing.
    adapter: Adapter | None = None
    subspace: Subspace | None = None
    chart: Chart | None = None
    # The deviations of the rows' own noise, and of the inputs' fresh noise.
    levels: Any = None
    corruption: Any = None
    # α, and the size from which α c counts by its logarithm, by default `variance`.
    weight: Any = None
    knee: Any = None
    # The error of a network that has learnt nothing, and the share of it that PCA explains.
    variance: Any
    explained: Any = 0.0
    # The error of the chart's manifold on held-out rows, and PCA's, as shares of the variance.
    held_out: Any = None
    chart_name: str | None = field(default=None, metadata=STATIC)
    topology: str | None = field(default=None, metadata=STATIC)
    # Whether the targets are the noisy inputs' projections onto the adapter's span.
    is_flat: bool = field(default=False, metadata=STATIC)
    points: int | None = field(default=None, metadata=STATIC)
    every: int = field(default=EVERY, metadata=STATIC)
    # Whether curvature is taken in the encoder's frame.
    uses_encoder: bool = field(default=False, metadata=STATIC)
    # Further arguments of `curvature_loss`, as pairs.
    options: tuple[tuple[str, Any], ...] = field(default=(), metadata=STATIC)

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
        """The loss, and its unweighted terms in the rows' units.

        With adapted networks the loss is over the rows' mean variance, so that no setting of the
        optimizer depends on their unit. Curvature is that of `measured`, if it is given.
        """
        batch, (encode, decode) = sample_batch(batch), checked_pair(encode, decode)
        self, measured = in_type(batch.dtype, self), measured or decode
        if (adapter := self.adapter) is None:
            return self._standard_loss(encode, decode, (measured, encode), batch, key, step)
        loss, terms = self._standard_loss(
            lambda flat: encode(adapter.restored(flat)),
            lambda z: adapter.standard(decode(z)),
            (lambda z: measured(z) / adapter.unit, lambda point: encode(point * adapter.unit)),
            adapter.standard(batch),
            key,
            step,
        )
        powers = {"reconstruction": 2, "chart": 0, "curvature": -2}
        terms = {name: term * adapter.unit ** powers[name] for name, term in terms.items()}
        return loss if is_adapted(encode, batch) else loss * adapter.unit**2, terms

    def adapt(self, encode: Encoder, decode: Decoder) -> tuple[Encoder, Decoder]:
        """Networks that take and give rows in their own units. Use them in and after training.

        The given networks see centred rows of unit size, so `decode` needs a linear output. If a
        code is an array of `latent_dim` numbers, each gets a linear path beside it, and learns only
        what that leaves. The results take batches if the given networks do, and pass further
        arguments on. Of a returned tuple, such as `(mean, log_variance)` or `(output, state)`, only
        the first part is changed. With a `topology`, both normalise the code. This is pure.
        """
        if isinstance(encode, Adapted) or isinstance(decode, Adapted):
            raise ValueError("these networks are adapted already")
        assert self.adapter
        return (
            Adapted(self.adapter.encode, self.topology, encode),
            Adapted(self.adapter.decode, self.topology, decode),
        )

    def save(self, path: str | PathLike) -> None:
        """Writes one file, for `load_objective`. A file that is there is replaced."""
        write_fields(Path(path), vars(self))

    @property
    def noise(self) -> Any:
        """The standard deviation of the rows' noise, in the shape of a sample."""
        return self._in_rows_units(self.levels)

    @property
    def input_noise(self) -> Any:
        """The standard deviation of the independent noise that is added to the inputs."""
        return self._in_rows_units(self.corruption)

    @property
    def alpha(self) -> Any:
        """The weight of curvature, in the rows' units."""
        weight = 0.0 if self.weight is None else self.weight
        return weight * self.adapter.unit**4 if self.adapter else weight

    def __repr__(self) -> str:
        if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(self)):
            return "a traced objective"
        noise, fresh = (np.sqrt(np.mean(np.square(x))) for x in (self.noise, self.input_noise))
        parts = [f"noise {noise:.3g}", f"input noise {fresh:.3g}", f"α = {self.alpha:.3g}"]
        parts.append(f"{self.topology or 'chart'} {'from ' * bool(self.topology)}{self.chart_name}")
        if self.chart and self.chart.share is not None:
            parts.append(f"{self.chart.share:.0%} virtual rows")
        if self.held_out is not None:
            ours, pca = self.held_out
            parts.append(f"held-out error {ours:.2g} of the variance, and {pca:.2g} by PCA")
        return "; ".join(parts)

    def _in_rows_units(self, deviations: Any) -> Any:
        if self.adapter is None:
            return 0.0 if deviations is None else deviations
        return self.adapter.unit * deviations.reshape(self.adapter.mean.shape)

    def _standard_loss(
        self,
        encode: Encoder,
        decode: Decoder,
        measured: tuple[Decoder, Encoder],
        batch: Array,
        key: Array,
        step: ArrayLike,
    ) -> tuple[Array, dict[str, Array]]:
        noise_key, curvature_key = jax.random.split(key)
        with jax.default_matmul_precision("highest"):
            inputs, targets = self._examples(batch, noise_key)
        zs = jax.vmap(encode)(inputs)
        if self.topology and self.adapter:
            self.adapter.are_codes(zs, batch, self.topology)
        outputs = jax.vmap(decode)(zs)
        loss = reconstruction_loss(outputs, targets)
        terms, step = {"reconstruction": loss}, jnp.asarray(step)
        is_free = jnp.array(True)
        if self.chart and _is_a_chart_of(zs, self.chart):
            is_free = step >= PULL_STEPS
            terms["chart"] = when(~is_free, partial(self._stray, self.chart, zs, targets))
            loss += self.chart.pull * self.variance * terms["chart"]
        if self.weight is not None:
            weight = self.weight * warm_up(outputs, targets, self.explained)
            penalty = partial(self._penalty, weight, *measured, zs, curvature_key)
            is_due = is_free & (step % self.every == 0) & (self.weight > 0)
            weighted, terms["curvature"] = when(is_due, penalty)
            loss += weighted
        return loss, terms

    def _examples(self, batch: Array, key: Array) -> tuple[Array, Array]:
        """Inputs and targets."""
        inputs = targets = self.subspace(batch) if self.subspace else batch
        if self.chart and self.chart.share is not None:
            key, chart_key = jax.random.split(key)
            targets, scatter = self.chart.mixed_with(targets, chart_key)
            inputs = targets + scatter
        if self.corruption is not None:
            inputs += jnp.broadcast_to(self.corruption, batch.shape) * normal_like(key, batch)
        if self.is_flat and self.adapter:
            targets = self.adapter.within_span(inputs)
        return inputs, targets

    def _stray(self, chart: Chart, zs: Array, targets: Array) -> Array:
        with jax.default_matmul_precision("highest"):
            linear = self.adapter if self.is_flat else None
            codes = targets @ linear.to_codes if linear else chart.codes_of(targets)
        strays = jnp.abs(zs.reshape(len(zs), -1) - codes) / (1 if self.topology else CODE_SPREAD)
        return jnp.sum(jax.nn.relu(strays - SLACK) ** 2) / len(zs)

    def _penalty(
        self, weight: Array, decode: Decoder, encode: Encoder, zs: Any, key: Array
    ) -> tuple[Array, Array]:
        options: dict[str, Any] = dict(self.options, encode=encode if self.uses_encoder else None)
        if self.topology:
            key, chart_key = jax.random.split(key)
            charts = in_even_charts(decode, zs, self.topology, self.points or len(zs), chart_key)
            decode, zs, options["context"] = charts
        curvature = curvature_loss(decode, zs, key, points=self.points, **options)
        # A cusp has a gradient that would stall Adam for good, and the logarithm bounds it.
        # Clipping would cut all the heavy steps back instead.
        knee = self.variance if self.knee is None else self.knee
        damped = knee * jnp.log1p(weight * curvature / knee)
        return self.every * damped, self.every * curvature


def load_objective(path: str | PathLike) -> Objective:
    """The objective that `objective.save(path)` wrote. It needs no rows."""
    return Objective(**read_fields(Path(path)))


def warm_up(outputs: Array, rows: Array, explained: ArrayLike) -> Array:
    """A factor for α that rises to 1 as the reconstructions spread out to the size of the rows.

    Curvature goes as 1 / size², and a new deep network maps all rows to nearly one point.
    """
    reached, wanted = outputs.var(axis=0).sum(), WARM_SHARE * explained * rows.var(axis=0).sum()
    return jax.lax.stop_gradient(jnp.where(reached < wanted, reached / wanted, 1) ** 3)


def _is_a_chart_of(zs: Any, chart: Chart) -> bool:
    """A latent with a form of its own, such as a point on a circle, is left to the networks."""
    return isinstance(zs, Array) and zs.size == len(zs) * chart.codes.shape[1]
