"""Every public function of a decoder or of rows, under an offset and a change of unit."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import inae_jax as i
import mcae_jax as m
from decoders import mlp, random_layers, sphere
from mcae_jax.geometry.tracing import without_offset

KEY, RANDOM = jax.random.key(0), np.random.default_rng(0)
A, B, ZS = jnp.array([0.3, -0.2]), jnp.array([-0.4, 0.5]), np.float32(RANDOM.normal(size=(16, 2)))
KINKED = mlp(random_layers(2, 32, 3), jax.nn.relu)
# On a grid that float32 also holds after the offset.
ROWS = np.round(
    64 * (jax.vmap(sphere(1))(RANDOM.normal(size=(60, 2))) @ RANDOM.normal(size=(3, 8)))
)
ROWS = np.float32(ROWS + np.round(RANDOM.normal(0, 8, ROWS.shape))) / 64
FEATURES, TARGET = ROWS[:, :3], np.float32([0.5, 0.25, -0.5])
GRAPH = i.knn_graph(ROWS, 5)
# As (offset, unit).
CHANGES = [(0.0, 1.0), (8192.0, 1.0), (-64.0, 2.0**-17), (64.0, 2.0**30)]


def on_manifold(function, decode=sphere(1)):  # noqa: B008
    return lambda there, back: function(lambda z: there(decode(z)))


def on_networks(function):
    def call(there, back):
        encode, decode = mlp(random_layers(8, 4, 2)), mlp(random_layers(2, 4, 8))
        return function(lambda x: encode(back(x)), lambda z: there(decode(z)), there(ROWS), there)

    return call


def unit_of(there):
    return there(1.0) - there(0.0)


# Each has the power of the unit in its result, and takes the maps to the new values and back.
TRACED = {
    "pullback_metric": (2, on_manifold(lambda f: m.pullback_metric(f, A))),
    "volume_element": (2, on_manifold(lambda f: m.volume_element(f, A))),
    "extrinsic_curvature": (-2, on_manifold(lambda f: m.extrinsic_curvature(f, A))),
    "intrinsic_curvature": (-2, on_manifold(lambda f: m.intrinsic_curvature(f, A))),
    "estimate_curvature": (-2, on_manifold(lambda f: m.estimate_curvature(f, A, KEY))),
    "estimate_curvature, matrix-free": (
        -2,
        on_manifold(lambda f: m.estimate_curvature(f, A, KEY, method="matrix_free")),
    ),
    "estimate_curvature, paper": (
        -2,
        on_manifold(lambda f: m.estimate_curvature(f, A, KEY, method="paper")),
    ),
    "curvature_loss": (-2, on_manifold(lambda f: m.curvature_loss(f, ZS, KEY), KINKED)),
    "alpha_from_losses": (
        2,
        lambda t, _: m.alpha_from_losses(ROWS[:, 0], t(ROWS), dataset_size=60, latent_dim=2),
    ),
    "dcae_loss": (2, on_manifold(lambda f: m.dcae_loss(f, ZS, KEY))),
    "dhae_loss": (2, on_manifold(lambda f: m.dhae_loss(f, ZS, KEY))),
    "irae_loss": (0, on_manifold(lambda f: m.irae_loss(f, ZS, KEY))),
    "geodesic": (1, on_manifold(lambda f: m.geodesic(f, A, B).length)),
    "geodesic, kinks": (1, on_manifold(lambda f: m.geodesic(f, A, B, support=ZS).length, KINKED)),
    "exp_map": (0, on_manifold(lambda f: m.exp_map(f, A, B))),
    "log_map": (0, on_manifold(lambda f: m.log_map(f, A, B))),
    "geodesic_distances": (1, on_manifold(lambda f: m.geodesic_distances(f, ZS[:4]))),
    "parallel_transport": (0, on_manifold(lambda f: m.parallel_transport(f, ZS[:4] / 9, B))),
    "local_geometry": (-1, on_manifold(lambda f: m.local_geometry(f, A).mean_curvature)),
    "project": (0, lambda t, _: m.project(lambda z: t(sphere(1)(z)), t(TARGET), A).z),
    "project, kinks": (
        0,
        lambda t, _: m.project(lambda z: t(KINKED(z)), t(jnp.round(64 * KINKED(B)) / 64), A).z,
    ),
    "reconstruction_loss": (2, lambda t, _: m.reconstruction_loss(t(ROWS), t(ROWS[::-1]))),
    "dae_loss": (2, on_networks(lambda g, f, x, t: m.dae_loss(g, f, x, KEY, noise=unit_of(t)))),
    "rcae_loss": (0, on_networks(lambda g, f, x, t: m.rcae_loss(g, f, x, KEY))),
    "nrae_loss": (2, on_networks(lambda g, f, x, t: m.nrae_loss(g, f, x, x[::-1, None], weight=1))),
    "vae_loss": (
        2,
        on_networks(lambda g, f, x, t: m.vae_loss(lambda x: (g(x), g(x)), f, x, KEY, beta=0)),
    ),
    "recorruption_loss": (
        2,
        on_networks(lambda g, f, x, t: m.recorruption_loss(g, f, x, KEY, noise=unit_of(t))),
    ),
    "stein_risk": (
        2,
        on_networks(lambda g, f, x, t: m.stein_risk(lambda x: f(g(x)), x, KEY, noise=unit_of(t))),
    ),
    "auto_alpha": (4, lambda t, _: m.auto_alpha(t(ROWS), unit_of(t) / 8)),
    "knn_graph": (0, lambda t, _: i.knn_graph(t(ROWS), 5).degrees),
    "diffuse": (0, lambda t, back: back(i.diffuse(GRAPH, t(FEATURES), 30.0).value)),
    "diffusion_embedding": (0, lambda t, _: i.diffusion_embedding(GRAPH, t(FEATURES), 3.0).value),
    "interpolate": (0, lambda t, _: i.interpolate(t(ROWS[9:]), FEATURES[9:], t(ROWS[:9]))),
    "diffusion_loss": (2, lambda t, _: i.diffusion_loss(GRAPH, t(FEATURES), t(-FEATURES), 2.0)),
    "solve_form_loss": (2, lambda t, _: i.solve_form_loss(t(FEATURES), t(-FEATURES))),
    "penalty_form_loss": (
        2,
        lambda t, _: i.penalty_form_loss(*(t(k * FEATURES) for k in range(4)), ROWS[:, 0] ** 2, 2),
    ),
}
ON_THE_HOST = {
    "adaptive_graph": (0, lambda t, _: i.adaptive_graph(t(ROWS), 5).degrees),
    "estimate_noise": (1, lambda t, _: m.estimate_noise(t(ROWS))),
    "mcae_objective": (4, lambda t, _: m.mcae_objective(t(ROWS), 2, noise=unit_of(t) / 8).alpha),
    "warm_start": (0, lambda t, _: abs(m.warm_start(t(ROWS), 2, unit_of(t) / 8).codes)),
}
WITHOUT_UNITS = """
    Graph InAE MCAE TrainState benchmark_curvature check_decoder compose init_state lazy_penalty
    load_objective load_run make_train_step restore_params restore_state sample_edges save_state
    train
"""


def test_every_function_with_units_is_covered():
    covered = {name.partition(",")[0] for name in TRACED | ON_THE_HOST}
    assert covered | set(WITHOUT_UNITS.split()) == {*m.__all__, *i.__all__}


@pytest.mark.filterwarnings("ignore:noise could not be shown")
@pytest.mark.parametrize("name", TRACED | ON_THE_HOST)
def test_the_result_follows_the_unit_and_ignores_an_offset(name):
    power, function = (TRACED | ON_THE_HOST)[name]

    def changed(offset, unit):
        return function(lambda x: unit * (x + offset), lambda y: y / unit - offset)

    changed = jax.jit(changed) if name in TRACED else changed
    usual, *others = (np.float64(changed(*change)) / change[1] ** power for change in CHANGES)
    assert np.abs(usual).max() > 0
    np.testing.assert_allclose(others, [usual] * 3, atol=3e-3 * np.abs(usual).max())


def test_an_offset_that_rounding_has_sealed_in_gives_no_straight_line():
    def decode(z):
        return jax.nn.softplus(sphere(1)(z) + 1e5)

    ends = jax.jit(lambda: (m.exp_map(decode, A, B), m.log_map(decode, A, B)))()
    assert np.isnan(ends).all()


@pytest.mark.parametrize(
    ("decode", "left"),
    [
        (lambda z: 5 - jnp.sin(z + 1), lambda z: -jnp.sin(z + 1)),
        (jax.jit(lambda z: (jnp.sin(z) + 7)[::-1] / 2 + 3), lambda z: jnp.sin(z)[::-1] / 2),
        (lambda z: (y := z + 2) + y**2, lambda z: z + 2 + (z + 2) ** 2),
        (lambda z: (z + 2) * z, lambda z: (z + 2) * z),
        (lambda z: 1 / (z + 2), lambda z: 1 / (z + 2)),
        (lambda z: jnp.sin(jax.jit(lambda y: y + 1)(z + 1)), lambda z: jnp.sin(z + 2)),
    ],
)
def test_only_a_constant_that_reaches_the_output_by_affine_maps_is_taken_out(decode, left):
    chex.assert_trees_all_close(without_offset(decode)(A), left(A), rtol=1e-6)
