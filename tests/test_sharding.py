"""Every term on four devices: the same result as on one, for a quarter of the work on each."""

from contextlib import nullcontext
from dataclasses import replace
from functools import cache, partial

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import inae_jax as i
import mcae_jax as m
from decoders import mlp, random_layers
from mcae_jax.arrays.devices import share_out
from mcae_jax.runs import ModelSettings

pytestmark = pytest.mark.usefixtures("four_devices")

KEY, BATCH = jax.random.key(0), 64
ROWS = np.random.default_rng(0).normal(size=(BATCH, 48)).astype(np.float32)
PARAMS = random_layers(48, 4), random_layers(4, 96, 48, seed=1)
GRAPH = i.knn_graph(ROWS, 3)
OBJECTIVE = replace(m.mcae_objective(ROWS, 4, noise=0.8, alpha=0.1), points=None)
KINDS = {"explicit": AxisType.Explicit, "automatic": AxisType.Auto}


def labelled(f, x):
    context = {"label": (x[:, 0] > 0).astype(int), "style": x}
    return lambda z, c: {"a": f(z + c["label"]), "b": f(z) * c["style"]}, context


def penalty_form(g, f, x, z, k):
    h, edges = jax.vmap(f)(z), i.sample_edges(GRAPH, len(x), k)
    sharding = jax.typeof(x).sharding
    where = {"out_sharding": sharding} if any(sharding.spec) else {}
    first, second = (jnp.sin(x.at[ids].get(**where)) * h for ids in edges[:2])
    return i.penalty_form_loss(h, x, first, second, edges.weights, 2.0)


# Each is called with encode, decode, rows, latent points and a key.
TERMS = {
    "reconstruction": lambda g, f, x, z, k: m.reconstruction_loss(jax.vmap(f)(z), x),
    "curvature": lambda g, f, x, z, k: m.curvature_loss(f, z, k),
    "curvature, conditional": lambda g, f, x, z, k: m.curvature_loss(
        labelled(f, x)[0], z, k, context=labelled(f, x)[1], weights=x[:, 1] ** 2, points=31
    ),
    "curvature, Eq. 7": lambda g, f, x, z, k: m.curvature_loss(f, z, k, method="paper"),
    "curvature, matrix-free at kinks": lambda g, f, x, z, k: m.curvature_loss(
        lambda z: jnp.abs(f(z)), z, k, method="matrix_free"
    ),
    "curvature, by the encoder": lambda g, f, x, z, k: (
        m.curvature_loss(f, z, k, encode=g) + m.curvature_loss(lambda z: abs(f(z)), z, k, encode=g)
    ),
    "curvature, lazy": lambda g, f, x, z, k: m.lazy_penalty(
        lambda: m.curvature_loss(f, z, k), jax.random.randint(k, (), 0, 1), every=2
    ),
    "curvature, in the objective": lambda g, f, x, z, k: (
        replace(OBJECTIVE, weight=None)(g, f, x, k, step=0)[0]
        + replace(OBJECTIVE, chart=None)(g, f, x, k, step=0)[0]
    ),
    "vae": lambda g, f, x, z, k: m.vae_loss(lambda x: (g(x), -g(x)), f, x, k, beta=0.3),
    "dae": lambda g, f, x, z, k: m.dae_loss(g, f, x, k, noise=0.3),
    "recorruption": lambda g, f, x, z, k: m.recorruption_loss(g, f, x, k, noise=0.3),
    "recorruption, Stein's risk": lambda g, f, x, z, k: m.stein_risk(
        lambda x: f(g(x)), x, k, noise=0.3
    ),
    "rcae": lambda g, f, x, z, k: m.rcae_loss(g, f, x, k),
    "dcae": lambda g, f, x, z, k: m.dcae_loss(f, z, k),
    "dhae": lambda g, f, x, z, k: m.dhae_loss(f, z, k),
    "irae": lambda g, f, x, z, k: m.irae_loss(f, z, k, points=31),
    "nrae": lambda g, f, x, z, k: m.nrae_loss(g, f, x, x[:, None] / 2, weight=0.3, order=2),
    "solve_form": lambda g, f, x, z, k: i.solve_form_loss(jax.vmap(f)(z), x),
    "penalty_form": penalty_form,
    "diffusion": lambda g, f, x, z, k: i.diffusion_loss(GRAPH, jax.vmap(f)(z), x, 2.0),
}


def loss(name, params, rows, key):
    encode, decode = map(mlp, params)
    return TERMS[name](encode, decode, rows, jax.vmap(encode)(rows), key)


def run(name, params, rows):
    """The value and gradient, and the arithmetic on each device."""
    function = jax.jit(jax.value_and_grad(partial(loss, name)))
    compiled = function.lower(params, rows, KEY).compile()
    return jax.device_get(compiled(params, rows, KEY)), compiled.cost_analysis()["flops"]


@cache
def on_one_device(name):
    return run(name, PARAMS, ROWS)


def assert_close(found, expected):
    size = max(np.abs(leaf).max() for leaf in jax.tree.leaves(expected[1]))
    chex.assert_trees_all_close(found, expected, rtol=1e-3, atol=1e-4 * size)


def assert_divided(share, whole, most):
    if jax.default_backend() == "cpu":  # Elsewhere the count leaves out library calls.
        assert share <= most * whole


def mesh_of(kind, **sizes):
    return jax.make_mesh(tuple(sizes.values()), tuple(sizes), (KINDS[kind],) * len(sizes))


def placed(tree, mesh, *spec):
    return jax.device_put(tree, NamedSharding(mesh, P(*spec)))


def test_the_suite_covers_every_exported_term():
    exported = {name for name in (*m.__all__, *i.__all__) if name.endswith("_loss")}
    assert {f"{name.partition(',')[0]}_loss" for name in TERMS} == exported


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", TERMS)
def test_a_mesh_divides_the_work_and_keeps_the_result(name, kind):
    (expected, whole), mesh = on_one_device(name), mesh_of(kind, data=4)
    with jax.set_mesh(mesh):
        found, share = run(name, placed(PARAMS, mesh), placed(ROWS, mesh, "data"))
    assert_close(found, expected)
    assert_divided(share, whole, 0.3)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", ["curvature", "diffusion"])
def test_the_mesh_need_not_be_set(name, kind):
    (expected, whole), mesh = on_one_device(name), mesh_of(kind, data=4)
    found, share = run(name, placed(PARAMS, mesh), placed(ROWS, mesh, "data"))
    assert_close(found, expected)
    assert_divided(share, whole, 0.3)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", ["curvature", "diffusion"])
def test_the_decoder_may_be_split_along_a_model_axis(name, kind):
    (expected, whole), mesh = on_one_device(name), mesh_of(kind, data=2, model=2)
    encoder, (hidden, (weights, bias)) = placed(PARAMS, mesh)
    params = encoder, [hidden, (placed(weights, mesh, None, "model"), placed(bias, mesh, "model"))]
    with jax.set_mesh(mesh):
        found, share = run(name, params, placed(ROWS, mesh, "data"))
    assert_close(found, expected)
    assert_divided(share, whole, 0.5)


@pytest.mark.parametrize("name", TERMS)
def test_shard_map_gives_the_mean_over_the_shards(name):
    def mean_loss(params, rows):
        return jax.lax.pmean(loss(name, params, rows, KEY), "data")

    # With the same rows in every shard, that is one device's result.
    mesh = mesh_of("explicit", data=4)
    mapped = jax.shard_map(mean_loss, mesh=mesh, in_specs=(P(), P("data")), out_specs=P())
    arguments = placed(PARAMS, mesh), placed(np.tile(ROWS, (4, 1)), mesh, "data")
    found = jax.jit(jax.value_and_grad(mapped))(*arguments)
    assert_close(jax.device_get(found), on_one_device(name)[0])


@pytest.mark.parametrize(
    "name", ["curvature, in the objective", "solve_form", "penalty_form", "diffusion"]
)
def test_pmap_gives_each_device_its_own_result(name):
    mapped = jax.pmap(jax.value_and_grad(partial(loss, name)), in_axes=(None, 0, None))
    found = jax.device_get(mapped(PARAMS, np.stack([0 * ROWS, ROWS]), KEY))
    assert_close(jax.tree.map(lambda leaf: leaf[1], found), on_one_device(name)[0])


def diffused(h):
    value, pull_back, solved = jax.vjp(
        lambda h: (lambda solved: (solved.value, solved.converged))(i.diffuse(GRAPH, h, 2.0)),
        h,
        has_aux=True,
    )
    return jnp.where(solved, value, jnp.nan), pull_back(value**2)[0]


@pytest.mark.parametrize("way", [*KINDS, "explicit, not set", "shard_map", "pmap"])
def test_diffuse_and_its_gradient_on_four_devices(way):
    kind = "automatic" if way == "automatic" else "explicit"
    mesh, h = mesh_of(kind, data=4), ROWS[:, : 8 if "map" in way else 6]
    expected = jax.jit(diffused)(h)
    if way == "pmap":
        found = jax.tree.map(
            np.hstack, jax.device_get(jax.pmap(diffused)(np.stack(np.hsplit(h, 4))))
        )
    elif way == "shard_map":
        split = P(None, "data")
        mapped = jax.shard_map(diffused, mesh=mesh, in_specs=split, out_specs=split)
        found = jax.jit(mapped)(placed(h, mesh, *split))
    else:
        with jax.set_mesh(mesh) if way in KINDS else nullcontext():
            found = jax.jit(diffused)(placed(h, mesh, "data"))
        assert kind == "automatic" or found[0].sharding.spec == P("data", None)
    chex.assert_trees_all_close(jax.device_get(found), jax.device_get(expected), atol=1e-4)


@pytest.mark.usefixtures("each_path")
def test_the_exact_measure_and_its_gradient_take_sharded_points():
    @jax.jit
    @jax.value_and_grad
    def measure(layers, zs):
        return jax.vmap(partial(m.extrinsic_curvature, mlp(layers)))(zs).mean()

    expected, mesh = jax.device_get(measure(PARAMS[1], ROWS[:4, :4])), mesh_of("explicit", data=4)
    with jax.set_mesh(mesh):
        found = measure(placed(PARAMS[1], mesh), placed(ROWS[:4, :4], mesh, "data"))
    assert_close(jax.device_get(found), expected)


def test_the_checks_the_trainer_and_the_convolutions_work_under_a_set_mesh():
    network = ModelSettings(latent_dim=2, network="convolutional", width=0.01).build((32, 32, 3))
    params, sgd = jax.eval_shape(network.init, KEY), optax.sgd(1.0)
    with jax.set_mesh(mesh := mesh_of("explicit", data=4)):
        assert m.check_decoder(mlp(PARAMS[1]), placed(ROWS[:, :4], mesh, "data")) == []
        images = placed(np.ones((4, 32, 32, 3), np.float32), mesh, "data")
        assert jax.eval_shape(network.reconstruct_rows, params, images).shape == images.shape
        assert i.diffuse(GRAPH, ROWS[:, :2], 2.0, devices=jax.devices()).converged

        def count_rows(weight, rows, key):
            return -weight * jax.lax.psum(len(rows), "devices"), {}

        start = m.init_state(0.0, sgd, KEY)
        assert m.train(count_rows, start, sgd, ROWS, steps=1, progress=False).params == BATCH


@pytest.mark.parametrize("name", ["curvature, conditional", "rcae", "dcae", "dhae"])
def test_under_shard_map_the_devices_may_differ_in_their_key_alone(name):
    def mean_loss(params, keys):
        return jax.lax.pmean(loss(name, params, ROWS, keys[0]), "data")

    mesh, keys = mesh_of("explicit", data=4), jax.random.split(KEY, 4)
    mapped = jax.shard_map(mean_loss, mesh=mesh, in_specs=(P(), P("data")), out_specs=P())
    gradient = jax.eval_shape(jax.grad(mapped), placed(PARAMS, mesh), placed(keys, mesh, "data"))
    chex.assert_trees_all_equal_shapes(gradient, PARAMS)


@pytest.mark.parametrize("rows", [ROWS.reshape(BATCH, 6, 8), np.arange(BATCH)], ids=["3-d", "ints"])
def test_rows_unlike_the_batch_are_shared_out_too(rows):
    def work(rows, batch):
        shuffled = share_out(jax.random.permutation(KEY, rows), batch)
        return jnp.sin(shuffled[..., None] * jnp.arange(1e4)).sum()

    def flops(batch):
        return jax.jit(work).lower(rows, batch).compile().cost_analysis()["flops"]

    assert_divided(flops(placed(ROWS, mesh_of("automatic", data=4), "data")), flops(ROWS), 0.3)


def test_paths_and_distances_of_sharded_codes():
    def unit(z):
        return z / jnp.linalg.norm(z)

    def lengths(codes):
        return jax.vmap(lambda a: m.geodesic(unit, a, jnp.array([1.0, 0, 0])).length)(codes)

    mesh = jax.make_mesh((4,), ("x",), axis_types=(AxisType.Explicit,))
    codes, points = (
        jax.device_put(ROWS[:8, :3], NamedSharding(mesh, P("x"))),
        jax.vmap(unit)(ROWS[:8, :3]),
    )
    each = jax.shard_map(
        partial(m.geodesic_distances, unit), mesh=mesh, in_specs=P("x"), out_specs=P("x")
    )
    with jax.set_mesh(mesh):
        to_pole, pairs = jax.jit(lambda codes: (lengths(codes), each(codes)))(codes)
    np.testing.assert_allclose(to_pole, np.arccos(points[:, 0]), rtol=1e-3)
    exact = np.arccos(np.sum(points[::2] * points[1::2], axis=1))
    np.testing.assert_allclose(np.asarray(pairs)[::2, 1], exact, rtol=1e-3)
