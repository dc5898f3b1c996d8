"""The manifold to second order at a point: its frame, its metric and its exact curvature."""

import warnings
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float

from mcae_jax.arrays.devices import by_platform, on_mesh_of
from mcae_jax.arrays.vectors import as_vector, restorer
from mcae_jax.geometry.derivatives import Decoder, chart_at, second_derivative, tangents
from mcae_jax.geometry.reuse import reused
from mcae_jax.geometry.tangents import WEAK
from mcae_jax.geometry.tracing import Dependence, traits_of
from mcae_jax.solvers.metric import PANEL_ROWS, invert_lower

# An accelerator takes this many second derivatives at once: all of them up to m = 32.
BENDS_AT_ONCE = 1024
# Below this share of the strongest axis's height, float32 no longer gives a tangent's direction.
COLLAPSED = 1 / 2000
# Weak axes are idle if each adds this many times the curvature that a strong one does.
SHARPER = 10
# Curvatures that differ by under this share of the largest leave their directions undecided.
TIED = 1e-4


class Frame(NamedTuple):
    """A QR factorisation of J. Its first k rows span the first k latent axes, for every k.

    Attributes:
        basis: orthonormal tangents.
        directions: the latent directions that J takes to them.
        heights: how far each axis moves the output out of the span of those before it.
    """

    basis: Float[Array, "m D"]
    directions: Float[Array, "m m"]
    heights: Float[Array, " m"]


def frame_of(rows: Float[Array, "m D"], floor: Array | float = 0.0) -> Frame:
    """From Jᵀ. An axis whose height is at most `floor` gets zeros."""
    basis, directions = by_platform(rows, floor, cpu=_gram_schmidt, accelerator=_householder)
    return Frame(basis, directions, jnp.abs(jnp.sum(basis * rows, axis=1)))


def strongest_first(rows: Float[Array, "m D"]) -> Float[Array, "m m"]:
    """The latent axes as rows, in the order of a pivoted Cholesky factorisation of G."""
    rows = jax.lax.stop_gradient(rows)

    def pick(state: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], Array]:
        rest, taken = state
        best = jnp.argmax(jnp.where(taken > 0, -jnp.inf, jnp.diagonal(rest)))
        axis = (jnp.arange(len(rows)) == best).astype(rows.dtype)
        column = rest @ axis
        pivot = jnp.sum(column * axis)
        rest -= column[:, None] * (column / jnp.where(pivot > 0, pivot, jnp.inf))[None]
        return (rest, taken + axis), axis

    def order(metric: Array, unroll: int = 1) -> Array:
        start = metric, jnp.zeros_like(metric[0])
        return jax.lax.scan(pick, start, length=len(rows), unroll=unroll)[1]

    return by_platform(rows @ rows.T, cpu=order, accelerator=partial(order, unroll=PANEL_ROWS))


def _householder(rows: Array, floor: Array) -> tuple[Array, Array]:
    packed, _ = jnp.linalg.qr(jax.lax.stop_gradient(rows).T, mode="raw")
    factor, identity = packed[:, : len(rows)], jnp.eye(len(rows), dtype=rows.dtype)
    is_lost = (jnp.abs(jnp.diagonal(factor)) <= floor)[:, None]
    frame = jnp.where(is_lost, 0, invert_lower(jnp.where(is_lost | is_lost.T, identity, factor)))
    basis = frame @ rows
    lower = jnp.tri(len(rows), dtype=rows.dtype) - identity / 2
    # JAX cannot differentiate a QR on explicit mesh axes. These Newton steps towards orthonormal
    # rows carry the first three derivatives instead.
    for _ in range(2):
        excess = (basis @ basis.T - identity) * lower
        basis, frame = (part - excess @ part for part in (basis, frame))
    return basis, frame


def _gram_schmidt(rows: Array, floor: Array) -> tuple[Array, Array]:
    """The same without LAPACK, for the reason that `whitener` gives."""
    size, ambient = rows.shape
    augmented = jnp.hstack([rows, jnp.eye(size, dtype=rows.dtype)])

    def add_row(index: int, done: Array) -> Array:
        row = augmented[index]
        for _ in range(2):  # Gram-Schmidt is accurate to rounding when it is done twice.
            row -= (done[:, :ambient] @ row[:ambient]) @ done
        square = jnp.sum(row[:ambient] ** 2)
        is_lost = square <= floor**2
        return done.at[index].set(jnp.where(is_lost, 0, row) / jnp.sqrt(square + is_lost))

    done = jax.lax.fori_loop(0, size, add_row, jnp.zeros_like(augmented))
    return done[:, :ambient], done[:, ambient:]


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
    rows = tangents(flat, z)
    return rows @ rows.T


@reused
def _log_volume(flat: Decoder, z: Array) -> Float[Array, ""]:
    return jnp.log(frame_of(tangents(flat, z)).heights).sum()


@reused
def _squared_norms(flat: Decoder, z: Array) -> tuple[Array, Array]:
    """Of the second fundamental form, and of its trace."""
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
        are_used = used[:, None] & used[None]
        bends = jnp.where(are_used[..., None], bends - bends @ basis.T @ basis, 0)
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


class LocalGeometry(NamedTuple):
    """The result of `local_geometry`. Each vector is shaped as the decoder's output, or as `z`.

    There is a tangent for each of the m latent numbers. Where the manifold has fewer dimensions,
    as behind a normalised code or idle units, the last tangents and all their entries are zero.

    Attributes:
        point: the decoded point.
        tangents: orthonormal tangents, along a first axis of m.
        directions: the latent vectors that the decoder's Jacobian takes to them.
        second_fundamental_form: the normal part of the second derivative along each pair of
            `directions`, along two first axes of m.
        mean_curvature: the trace of that form over the manifold's dimension. On a sphere of radius
            r it points to the centre, and is 1 / r long.
    """

    point: Any
    tangents: Any
    directions: Any
    second_fundamental_form: Any
    mean_curvature: Any

    def principal_curvatures(self, normal: Any) -> tuple[Float[Array, " m"], Any]:
        """The curvatures towards a normal, largest first, and their latent directions as rows.

        A curvature is positive where the manifold bends towards `normal`. Only the direction of its
        normal part counts, so `mean_curvature` or a row less `point` will do, and a tangent gives
        NaN. The directions have unit length on the manifold. Entries beyond the manifold's
        dimension are zero.
        """
        point = jax.tree.map(jnp.shape, self.point)
        normal = jnp.asarray(normal) if isinstance(self.point, Array) else normal
        if (given := jax.tree.map(jnp.shape, normal)) != point:
            raise ValueError(f"normal must be shaped as the point, {point}, not {given}")
        if jax.tree.map(lambda leaf: leaf.shape[1:], self.tangents) != point:
            raise ValueError("this is the geometry of a batch; call the method inside jax.vmap")
        normal = jax.tree.map(lambda leaf, like: jnp.asarray(leaf, like.dtype), normal, self.point)
        rows = jax.vmap(as_vector)
        with on_mesh_of(normal := as_vector(normal)):
            form = jax.vmap(rows)(self.second_fundamental_form)
            values, directions = _principal(
                rows(self.tangents), rows(self.directions), form, normal
            )
            like = jax.tree.map(lambda leaf: leaf[0], self.directions)
            return values, jax.vmap(restorer(like))(directions)


def local_geometry(decode: Decoder, z: Any) -> LocalGeometry:
    """The point, its tangents and the second fundamental form, at one latent point.

    It takes m² exact second derivatives, so it needs a smooth decoder. Idle units are held fixed,
    as in `extrinsic_curvature`, which is twice the form's squared norm.

    Examples:
        >>> cylinder = lambda z: jnp.array([2 * jnp.cos(z[0]), 2 * jnp.sin(z[0]), z[1]])
        >>> local = local_geometry(cylinder, jnp.zeros(2))
        >>> values, directions = local.principal_curvatures(local.mean_curvature)
        >>> values.round(4).tolist(), abs(directions).round(4).tolist()
        ([0.5, 0.0], [[0.5, 0.0], [0.0, 1.0]])
    """
    flat, z, restore = chart_at(decode, z)
    if traits_of(flat, z).dependence > Dependence.SMOOTH:
        message = "decode may have kinks, as ReLU does; the curvatures leave out their bends"
        warnings.warn(message, stacklevel=2)
    point, basis, directions, form, mean = _local(flat, z)
    shaped = restorer(jax.eval_shape(lambda z: decode(restore(z)), z))
    with on_mesh_of(z):
        return LocalGeometry(
            shaped(point),
            jax.vmap(shaped)(basis),
            jax.vmap(restore)(directions),
            jax.vmap(jax.vmap(shaped))(form),
            shaped(mean),
        )


@reused
def _local(flat: Decoder, z: Array) -> tuple[Any, ...]:
    rows = tangents(flat, z)
    form = second_fundamental_form(flat, z, rows, is_whole=True)
    # Any move that leaves the output alone could be added to a direction, so take them out.
    left = rows - rows @ form.basis.T @ form.basis
    moves = jnp.eye(z.size, dtype=rows.dtype) - rows @ form.basis.T @ form.directions
    is_null = jnp.sum(left**2, axis=1) <= COLLAPSED**2 * jnp.sum(rows**2, axis=1).max()
    null = frame_of(jnp.where(is_null[:, None], moves, 0), 0.5).basis
    directions = form.directions - form.directions @ null.T @ null
    dimension = form.basis.any(axis=1).sum().clip(1)
    return flat(z), form.basis, directions, form.entries, form.trace / dimension


@jax.jit
def _principal(basis: Array, directions: Array, form: Array, normal: Array) -> tuple[Array, Array]:
    with jax.default_matmul_precision("highest"):
        whole, normal = normal @ normal, normal - basis @ normal @ basis
        square = jnp.where(normal @ normal < TIED**2 * whole, jnp.nan, normal @ normal)
        shape = form @ normal * jax.lax.rsqrt(jnp.where(square == 0, 1, square))
        values, axes = _eigenvectors((shape + shape.T) / 2, basis.any(axis=1))
        return values, axes.T @ directions


def _eigenvectors(matrix: Array, used: Bool[Array, " m"]) -> tuple[Array, Array]:
    """Falling, with the unused axes last. Unlike `eigh`'s, their derivatives are finite at ties."""
    fixed = jax.lax.stop_gradient(matrix)
    size = jnp.abs(fixed).sum()
    shifted = jnp.diag(jnp.where(used, 0, 2 * size + (size == 0))) - fixed
    # One at a time on a CPU, for the reason that `whitener` gives.
    one_by_one = jax.custom_batching.sequential_vmap(lambda one: jnp.linalg.eigh(one))
    values, axes = by_platform(shifted, cpu=one_by_one, accelerator=jnp.linalg.eigh)
    turned, gaps = axes.T @ matrix @ axes, values[:, None] - values[None]
    change = turned - jax.lax.stop_gradient(turned)
    mixing = change / jnp.where(jnp.abs(gaps) > TIED * size, gaps, jnp.inf)
    return jnp.diagonal(turned), axes + axes @ mixing
