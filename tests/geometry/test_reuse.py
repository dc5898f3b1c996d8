"""Outside `jit`, a second call compiles nothing, and never sees the first one's weights."""

import weakref
from functools import partial

import chex
import equinox as eqx
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding, PartitionSpec

import mcae_jax as m
from decoders import mlp, random_layers, sphere
from mcae_jax.geometry import reuse

A, B = np.float32([0.3, -0.2]), np.float32([-0.1, 0.4])
MATRICES = np.float32(np.random.default_rng(0).normal(size=(2, 2, 2)))


@pytest.fixture
def compiled():
    """Calls a function, and also gives the number of programs that this made."""
    events = []

    def listen(event, *_, **__):
        events.append(event)

    def call(function, *arguments):
        events.clear()
        result = function(*arguments)
        return result, events.count("/jax/core/compile/jaxpr_to_mlir_module_duration")

    reuse._compiled.cache_clear()
    jax.monitoring.register_event_duration_secs_listener(listen)
    yield call
    jax.monitoring.unregister_event_duration_listener(listen)


def check_metric(compiled, decode):
    """Against the decoder as it is now. It gives the number of new programs."""
    found, count = compiled(m.pullback_metric, decode, A)
    jacobian = jax.jacfwd(decode)(jnp.asarray(A))
    np.testing.assert_allclose(found, jacobian.T @ jacobian, rtol=1e-4, atol=1e-6)
    return count


def unit_circle(angle):
    return jnp.array([jnp.cos(angle), jnp.sin(angle)])


@pytest.mark.parametrize(
    ("call", "exact"),
    [
        (lambda f, z: m.project(f, unit_circle(0.5), z).z[0], lambda r, speed: 0.5 / speed),
        (lambda f, z: m.geodesic(f, z, z + 0.25).length, lambda r, speed: r * speed / 4),
        (lambda f, z: f(m.exp_map(f, z, z + 0.25))[1], lambda r, speed: r * np.sin(speed / 4)),
        (lambda f, z: m.log_map(f, z, z + 0.25)[0], lambda r, speed: 0.25),
        (m.extrinsic_curvature, lambda r, speed: 2 / r**2),
        (m.intrinsic_curvature, lambda r, speed: 0),
        (m.volume_element, lambda r, speed: r * speed),
    ],
    ids=["project", "geodesic", "exp", "log", "extrinsic", "intrinsic", "volume"],
)
def test_a_new_closure_with_new_weights_reuses_the_program(compiled, call, exact):
    def circle(radius, speed):
        return lambda z: radius * unit_circle(z @ speed)

    for radius, speed, is_first in (1.5, 1, True), (0.75, 2, False):
        value, count = compiled(call, circle(radius, jnp.full(1, speed, float)), np.zeros(1))
        assert (count > 0) == is_first
        assert value == pytest.approx(exact(radius, speed), rel=2e-3, abs=1e-5)


@pytest.mark.parametrize("activation", [jax.nn.relu, jax.nn.softplus])
def test_shooting_needs_no_third_derivative_of_a_custom_rule(activation):
    def line(z):
        return activation(z + 30)

    assert m.log_map(line, A[:1], B[:1], steps=5) == pytest.approx(-0.4, rel=1e-3)


def test_kinks_a_pytree_support_and_a_new_limit_reuse_it_too(compiled):
    def nearest(layers, iterations):
        def decode(z):
            return mlp(layers, jax.nn.relu)(z["code"])

        x, z0 = decode({"code": B / 2}), {"code": A / 2}
        return m.project(decode, x, z0, weights=2, support=codes, max_iterations=iterations)

    codes = {"code": np.float32(np.random.default_rng(0).normal(size=(50, 2)))}
    nearest(random_layers(2, 16, 6), 100)
    found, count = compiled(nearest, random_layers(2, 16, 6, seed=1), 200)
    assert (count, found.converged) == (0, True)
    np.testing.assert_allclose(found.z["code"], B / 2, atol=1e-3)


def in_a_scan(step):
    return lambda z: jax.lax.scan(lambda z, _: (step(z), None), z, length=2)[0]


def layer(w):
    return lambda z: jnp.tanh(z @ w)


def with_slope(w):
    """Only the derivative has the weights."""
    function = jax.custom_jvp(lambda z: z)
    function.defjvps(lambda tangent, *_: tangent @ w)
    return function


def with_callback(w):
    function = jax.custom_jvp(lambda z: z)

    def rule(tangent, *_):
        return tangent @ jax.pure_callback(lambda: np.float32(w), jax.typeof(MATRICES[0]))

    function.defjvps(rule)
    return function


REUSED = {
    "arrays": lambda w: layer(jnp.asarray(w)),
    "NumPy": layer,
    "NumPy in float64": lambda w: layer(np.float64(w)),
    "floats": lambda w: lambda z: jnp.sin(float(w[0, 0]) * z + float(w[0, 1])) / w[1, 1],
    "jit": lambda w: jax.jit(jax.jit(layer(w))),
    "one jit twice": lambda w: (lambda f: lambda z: f(f(z)))(jax.jit(layer(w))),
    "scan": lambda w: in_a_scan(layer(w)),
    "cond": lambda w: lambda z: jax.lax.cond(z[0] > 0, layer(w), jnp.sin, z),
    "checkpoint": lambda w: jax.checkpoint(layer(w), policy=jax.checkpoint_policies.dots_saveable),
    "softplus": lambda w: lambda z: jax.nn.softplus(z @ w),
    "random": lambda w: lambda z: z @ w * jax.random.normal(jax.random.key(0), (2,)),
    "Linen": lambda w: partial(nn.Dense(2, use_bias=False).apply, {"params": {"kernel": w}}),
    "Equinox": lambda w: eqx.nn.MLP(2, 3, 4, 1, key=jax.random.key(int(1e3 * w[0, 0] ** 2))),
}
COMPILED_AGAIN = {
    "jit in a scan": lambda w: in_a_scan(jax.jit(layer(w))),
    "a float in a scan": lambda w: in_a_scan(lambda z: float(w[0, 0]) * z),
    "an exponent": lambda w: lambda z: (1 + z) ** float(w[0, 0]),
    "a rule": with_slope,
    "a rule in a jit": lambda w: jax.jit(with_slope(w)),
    "a callback": with_callback,
    "a mutable array": lambda w: (lambda ref: lambda z: z @ ref[...])(jax.new_ref(jnp.asarray(w))),
    "another wiring": lambda w: lambda z: z[int(w[0, 0] > 0)] * z,
    "a computed shape": lambda w: lambda z: (z @ w).reshape(jnp.prod(jnp.array([1, 2]))),
    "a branch in Python": lambda w: lambda z: z @ w if z[0] > 0 else z,
}


@pytest.mark.parametrize("kind", REUSED | COMPILED_AGAIN)
def test_new_weights_are_used_wherever_they_are(compiled, kind):
    first, second = map((REUSED | COMPILED_AGAIN)[kind], MATRICES)
    check_metric(compiled, first)
    count = check_metric(compiled, second)
    assert count == 0 or kind in COMPILED_AGAIN


CHANGED_IN_PLACE = {
    "a weight": lambda w: lambda z: jax.nn.relu(z @ w + 1),
    "a rule": with_slope,
    "a callback": with_callback,
    "jit in a scan": lambda w: lambda z: in_a_scan(jax.jit(layer(w)))(z),
    "a scalar": lambda w: partial(lambda power, z: (1 + z) ** power, w[0, 0, ...]),
    "a scalar in a scan": lambda w: partial(
        lambda x, z: in_a_scan(lambda z: x * z)(z), w[0, 0, ...]
    ),
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("kind", CHANGED_IN_PLACE)
def test_an_array_that_is_changed_in_place_is_read_again(kind, dtype):
    make = CHANGED_IN_PLACE[kind]
    decode = make(weights := np.zeros((2, 2), dtype))
    for matrix in MATRICES:
        weights[:] = matrix
        jacobian = jax.jit(jax.jacfwd(make(matrix)))(A)
        np.testing.assert_allclose(m.pullback_metric(decode, A), jacobian.T @ jacobian, rtol=1e-4)


def test_a_program_whose_constant_has_changed_is_lowered_with_its_own_copy():
    m.pullback_metric(with_slope(weights := MATRICES[0].copy()), A)
    weights[:] = 0
    found = jax.vmap(partial(m.pullback_metric, with_slope(MATRICES[0])))(A[None])
    np.testing.assert_allclose(found[0], MATRICES[0] @ MATRICES[0].T, rtol=1e-5)


def test_one_function_whose_variable_is_bound_again(compiled):
    def decode(z):
        return jnp.sin(scale * z @ weights)

    counts = []
    for scale, weights in zip((1.0, 2.0), MATRICES, strict=True):  # noqa: B007
        counts.append(check_metric(compiled, decode))
    assert counts[1] == 0


def test_an_nnx_module_that_learns(compiled, nnx):
    model = nnx.Sequential(nnx.Linear(2, 3, rngs=nnx.Rngs(0)), nnx.LayerNorm(3, rngs=nnx.Rngs(0)))
    check_metric(compiled, model)
    nnx.update(model, jax.tree.map(lambda x: 2 * x + 0.1, nnx.state(model)))
    assert check_metric(compiled, model) == 0


def test_rules_that_differ_only_in_the_second_derivative():
    def parabola(bend):
        slope, height = jax.custom_jvp(lambda z: z), jax.custom_jvp(lambda z: z**2 / 2)
        slope.defjvps(lambda tangent, *_: bend * tangent)
        height.defjvps(lambda tangent, _, z: slope(z) * tangent)
        return lambda z: jnp.append(z, height(z))

    found = [m.extrinsic_curvature(parabola(bend), np.zeros(1)) for bend in (1.0, 3.0)]
    np.testing.assert_allclose(found, [2, 18], rtol=1e-5)


def test_a_new_configuration_gets_its_own_program():
    decode, z = layer(np.float64(MATRICES[0]) / 3), np.float64(A)
    single = m.pullback_metric(decode, z)
    with jax.enable_x64():
        jacobian = jax.jacfwd(decode)(z)
        np.testing.assert_allclose(m.pullback_metric(decode, z), jacobian.T @ jacobian, rtol=1e-12)
    chex.assert_trees_all_equal(m.pullback_metric(decode, z), single, strict=True)


@pytest.mark.usefixtures("four_devices")
@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit])
def test_weights_on_a_mesh(compiled, kind):
    def nearest(weights):
        return m.project(layer(weights), np.tanh(B @ np.asarray(weights)), A).z

    mesh = jax.make_mesh((4,), ("outputs",), axis_types=(kind,))
    matrices = np.float32(np.random.default_rng(0).normal(size=(2, 2, 8)))
    columns = NamedSharding(mesh, PartitionSpec(None, "outputs"))
    with jax.set_mesh(mesh):
        found = [compiled(nearest, jax.device_put(matrix, columns)) for matrix in matrices]
    assert found[1][1] == 0
    np.testing.assert_allclose([z for z, _ in found], [B, B], atol=1e-4)


def test_under_vmap_alone_it_is_reused_and_under_grad_it_is_not(compiled):
    def volume(radius):
        return m.volume_element(sphere(radius), np.zeros(2))

    jax.vmap(volume)(np.float32([1, 2]))
    volumes, count = compiled(jax.vmap(volume), np.float32([3, 4]))
    assert count == 0
    np.testing.assert_allclose(volumes, [36, 64], rtol=1e-5)
    programs = reuse._compiled.cache_info()
    assert jax.grad(volume)(3.0) == pytest.approx(24)
    assert jax.jit(lambda: volume(3.0))() == pytest.approx(36)
    assert reuse._compiled.cache_info() == programs


def test_the_cache_keeps_no_weights_alive():
    weights = jnp.asarray(np.ones((2, 5), np.float32))
    m.pullback_metric(mlp([(weights, 0), (weights.T, 0)], jax.nn.relu), A)
    left = weakref.ref(weights)
    del weights
    assert left() is None
