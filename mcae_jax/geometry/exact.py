"""The metric and exact curvature, from the first and the second fundamental form."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from mcae_jax.core.maths.platforms import by_platform
from mcae_jax.core.maths.sharding import on_mesh_of
from mcae_jax.geometry.dense import WEAK
from mcae_jax.geometry.derivatives import Decoder, second_derivative, tangents
from mcae_jax.geometry.frames import Frame, frame_of, strongest_first
from mcae_jax.geometry.latents import chart_at
from mcae_jax.geometry.reuse import reused

# An accelerator takes this many second derivatives at once: all of them up to m = 32.
BENDS_AT_ONCE = 1024
# Below this share of the strongest axis's height, float32 no longer gives a tangent's direction.
COLLAPSED = 1 / 2000
# Weak axes are idle if each adds this many times the curvature that a strong one does.
SHARPER = 10


class Form(NamedTuple):
    """The second fundamental form in a `Frame`, whose idle rows are zero and come last."""

    basis: Float[Array, "m D"]
    directions: Float[Array, "m m"]
    squared_norm: Float[Array, ""]
    trace: Float[Array, " D"]
    entries: Float[Array, "m m D"] | None


def pullback_metric(decode: Decoder, z: Any) -> Float[Array, "m m"]:
    """G = JᵀJ at one latent point: a small step v moves the output by √(vᵀ G v).

    `z` is an array of any shape, or a pytree of them. G has a row for each of its m real numbers:
    leaf by leaf as in `jax.tree.leaves`, each flattened, with an imaginary part after its real one.
    A complex output counts as its two parts too.

    Examples:
        >>> pullback_metric(lambda z: jnp.append(2 * z, z[0]), jnp.zeros(2)).tolist()
        [[5.0, 0.0], [0.0, 4.0]]
    """
    flat, z, _ = chart_at(decode, z)
    return _metric(flat, z)


def volume_element(decode: Decoder, z: Any, *, log: bool = False) -> Float[Array, ""]:
    """√det G at one latent point: the manifold's volume per unit of latent volume.

    Where the Jacobian loses rank it is 0, to rounding, and has no gradient. With many dimensions it
    leaves float32's range, so ask for its `log`.

    Examples:
        >>> round(float(volume_element(lambda z: jnp.append(3 * z, 0), jnp.zeros(2))), 4)
        9.0
    """
    flat, z, _ = chart_at(decode, z)
    logarithm = _log_volume(flat, z)
    return logarithm if log else jnp.exp(logarithm)


def extrinsic_curvature(decode: Decoder, z: Any) -> Float[Array, ""]:
    """The integrand of the MCAE paper's Eq. 5 at one latent point.

    c(z) = 2 Σ_ab ‖N f''[e_a, e_b]‖², where f is `decode`, e is an orthonormal tangent frame
    and N projects onto the normal space. It costs m² second derivatives, so train with
    `curvature_loss`.

    Latent units that the decoder hardly uses, such as a variational autoencoder's idle ones, are
    held fixed. They are those that move the output under 1/16 as far as the strongest does, if
    they also bend far more sharply than the others, and all that move it under 1/2000 as far.

    Examples:
        >>> circle = lambda z: 2 * jnp.concatenate([jnp.cos(z), jnp.sin(z)])
        >>> round(float(extrinsic_curvature(circle, jnp.array([0.3]))), 4)
        0.5
    """
    flat, z, _ = chart_at(decode, z)
    return 2 * _squared_norms(flat, z)[0]


def intrinsic_curvature(decode: Decoder, z: Any) -> Float[Array, ""]:
    """The scalar curvature at one latent point, by the Gauss equation.

    ‖Σ_a N f''[e_a, e_a]‖² − c(z) / 2, with the symbols of `extrinsic_curvature`. For a surface
    this is twice the Gaussian curvature. Idle units are held fixed, as they are there.

    Examples:
        >>> bowl = lambda z: jnp.append(z, z @ z / 2)
        >>> round(float(intrinsic_curvature(bowl, jnp.zeros(2))), 4)
        2.0
    """
    flat, z, _ = chart_at(decode, z)
    of_form, of_trace = _squared_norms(flat, z)
    return of_trace - of_form


@reused
def _metric(flat: Decoder, z: Array) -> Float[Array, "m m"]:
    with jax.default_matmul_precision("highest"), on_mesh_of(z):
        rows = tangents(flat, z)
        return rows @ rows.T


@reused
def _log_volume(flat: Decoder, z: Array) -> Float[Array, ""]:
    with jax.default_matmul_precision("highest"), on_mesh_of(z):
        return jnp.log(frame_of(tangents(flat, z)).heights).sum()


@reused
def _squared_norms(flat: Decoder, z: Array) -> tuple[Array, Array]:
    """Of the second fundamental form, and of its trace."""
    with jax.default_matmul_precision("highest"), on_mesh_of(z):
        form = second_fundamental_form(flat, z, tangents(flat, z), is_whole=False)
        return form.squared_norm, jnp.sum(form.trace**2)


def second_fundamental_form(flat: Decoder, z: Array, rows: Array, is_whole: bool) -> Form:
    """From Jᵀ, in blocks of rows. Only the whole form holds m² bends at once, as its entries."""
    axes, strongest, (basis, directions, heights) = ranked_axes(rows)
    frame, places = directions @ axes, jnp.arange(z.size)

    @jax.jit
    def row(index: Array) -> tuple[Array, Array, Array, Array | None]:
        # Differentiating along the frame keeps the digits that contracting f'' would lose.
        bends = jax.vmap(lambda e: second_derivative(flat, z, frame[index], e))(frame)
        along = bends @ basis.T
        # A pair counts with its weaker axis, so the first k rows are the form of those k axes.
        counts = (1 + jnp.sign(index - places)).astype(bends.dtype)[:, None]
        normal = jnp.sum(counts * (bends - along @ basis) ** 2)
        return normal, jnp.sum(counts * along**2, axis=0), bends[index], bends if is_whole else None

    at_once = max(BENDS_AT_ONCE // z.size, 1)
    in_blocks = partial(jax.lax.map, row, batch_size=at_once)
    normal, along, diagonal, bends = by_platform(
        places,
        cpu=partial(jax.lax.map, row),
        accelerator=jax.vmap(row) if at_once >= z.size else in_blocks,
    )

    def squared_norm(used: Array) -> Array:
        # The tangents of the axes that are held fixed belong to the normal space.
        return jnp.where(used, normal + jnp.where(used[None], 0, along).sum(axis=1), 0).sum()

    alive, strong = heights != 0, strong_axes(heights, strongest)
    is_idle = are_idle(heights, strongest, squared_norm(alive), squared_norm(strong))
    used = jnp.where(is_idle, strong, alive)
    basis, frame, diagonal = (jnp.where(used[:, None], x, 0) for x in (basis, frame, diagonal))
    trace = diagonal.sum(axis=0)
    if bends is not None:
        bends = jnp.where(
            (used[:, None] & used[None])[..., None], bends - bends @ basis.T @ basis, 0
        )
    return Form(basis, frame, squared_norm(used), trace - basis @ trace @ basis, bends)


def ranked_axes(rows: Float[Array, "m D"]) -> tuple[Float[Array, "m m"], Array, Frame]:
    """From Jᵀ: the latent axes, strongest first; the strongest one's length; and their frame."""
    axes = strongest_first(rows)
    strongest = jnp.linalg.norm(jax.lax.stop_gradient(rows), axis=1).max()
    return axes, strongest, frame_of(axes @ rows, COLLAPSED * strongest)


def strong_axes(heights: Array, strongest: Array) -> Array:
    """The axes that count however they bend."""
    return heights > WEAK * strongest


def are_idle(heights: Array, strongest: Array, of_all: Array, of_strong: Array) -> Array:
    """Whether the weak axes are, from the form's squared norm, c / 2, with and without them.

    Weakness alone does not tell idle units from a stretched chart, which bends as the rest does.
    Where the strong axes are flat, the radius to compare with is the strongest one's unit step.
    """
    alive, strong = heights != 0, strong_axes(heights, strongest)
    added = (of_all - of_strong) / (alive & ~strong).sum().clip(1)
    return added > SHARPER * (of_strong / strong.sum() + strongest**-2)
