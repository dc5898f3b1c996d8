"""Lowering needs no accelerator, and shows the precision that each product would get on one."""

import re
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import inae_jax
import mcae_jax
from decoders import mlp, random_layers
from inae_jax.graph import neighbours
from inae_jax.incremental import Increments
from inae_jax.layer import init_layer, training_data
from inae_jax.settings import StackSettings
from inae_jax.stack import fit_stack, layer_loss
from mcae_jax.commands.train import mcae_loss, objective_for
from mcae_jax.runs import CurvatureSettings, ModelSettings
from mcae_jax.training.devices import mapped_steps

KEY, ADAM = jax.random.key(0), optax.adam(1e-3)
ROWS = np.random.default_rng(0).uniform(size=(20, 6)).astype(np.float32)
PRODUCT = re.compile(r"stablehlo\.(?:dot_general|convolution).*")
TWO_MATRICES = re.compile(r"\((tensor<\d+x\d+x\w+>(, )?){2}\)")


def lowered(function, *arguments):
    """The programs for CUDA and for TPU."""
    traced = jax.jit(function).trace(*arguments)
    texts = [traced.lower(lowering_platforms=(name,)).as_text() for name in ("cuda", "tpu")]
    assert not any("callback" in text or "lapack" in text or "f64" in text for text in texts)
    return "\n".join(texts)


def products_of_a_step(loss, params, batch):
    state = jax.eval_shape(lambda params: mcae_jax.init_state(params, ADAM, KEY), params)
    batches = jax.tree.map(lambda leaf: np.stack([leaf[None]] * 2), batch)
    steps = mapped_steps(loss, ADAM, tuple(jax.devices()[:2]))
    text = lowered(steps, state, batches, 0, 1)
    assert set(re.findall(r"all_reduce.*\n.*tensor<(\w+)>", text)) == {"f32"}
    return PRODUCT.findall(text)


def mcae_products(dtype, rows=ROWS, network="dense", **curvature):
    model = ModelSettings(
        latent_dim=2, hidden=(8,), network=network, width=1 if rows is ROWS else 0.01
    )
    built = model.build(rows.shape[1:])
    loss = mcae_loss(
        built, objective_for(CurvatureSettings(**curvature), 2, rows), len(rows), dtype
    )
    return products_of_a_step(loss, jax.eval_shape(built.init, KEY), rows)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"method": "paper", "inverse": "newton_schulz"},
        {"rows": np.ones((2, 32, 32, 3), np.float32), "network": "convolutional"},
    ],
    ids=["fast", "paper", "convolutional"],
)
def test_networks_take_bfloat16_and_geometry_full_float32(options):
    products = mcae_products("bfloat16", alpha=1, **options)
    half = [product for product in products if "bf16" in product]
    assert 0 < len(half) < len(products)
    assert not any("f32" in product for product in half)
    assert all("HIGHEST" in product for product in products if product not in half)
    assert not any("HIGHEST" in product for product in half)
    # Without the penalty, nothing is left in float32.
    assert all("bf16" in product for product in mcae_products("bfloat16", alpha=0, **options))


def curvature_products(**options):
    def penalty(layers):
        return mcae_jax.curvature_loss(mlp(layers), ROWS[:, :5], KEY, **options)

    return PRODUCT.findall(lowered(jax.grad(penalty), random_layers(5, 7, 9)))


@pytest.mark.parametrize(
    "options", [{}, {"method": "paper"}, {"method": "paper", "inverse": "newton_schulz"}], ids=str
)
def test_every_product_of_the_penalty_asks_for_full_float32(options):
    assert {"HIGHEST" in product for product in curvature_products(**options)} == {True}


def test_a_precision_that_the_user_sets_reaches_the_decoder_and_not_the_metric():
    with jax.default_matmul_precision("tensorfloat32"):
        products = curvature_products()
    # Only the decoder has a hidden layer, of seven units.
    assert {"HIGHEST" in product for product in products if re.search("[<x]7x", product)} == {False}
    assert {"HIGHEST" in product for product in products if "x5x5x" in product} == {True}


@pytest.mark.parametrize(
    "measure",
    [
        partial(mcae_jax.estimate_curvature, key=KEY),
        partial(mcae_jax.estimate_curvature, key=KEY, method="paper"),
        mcae_jax.extrinsic_curvature,
    ],
    ids=["fast", "paper", "exact"],
)
def test_an_accelerator_gets_no_loop_over_latent_dimensions_and_a_cpu_no_lapack(measure):
    def mean(layers):
        return jax.vmap(partial(measure, mlp(layers)))(np.ones((3, 20), np.float32)).mean()

    gradient, layers = jax.jit(jax.grad(mean)), random_layers(20, 24, 28)
    assert "stablehlo.while" not in lowered(gradient, layers)
    on_cpu = gradient.lower(layers).as_text()
    assert "lapack" not in on_cpu  # Two batched calls at once can deadlock.
    assert "triangular_solve" not in on_cpu


def test_only_an_accelerator_gets_strided_convolutions():
    network = ModelSettings(latent_dim=2, network="convolutional", width=0.01).build((32, 32, 3))
    arguments = jax.eval_shape(network.init, KEY), np.ones((2, 32, 32, 3), np.float32)
    for feature in "stride = [2, 2]", "lhs_dilate = [2, 2]":
        assert feature in lowered(network.reconstruct_rows, *arguments)
        assert feature not in jax.jit(network.reconstruct_rows).lower(*arguments).as_text()


def test_only_an_accelerator_solves_all_columns_at_once():
    graph, h = inae_jax.knn_graph(ROWS, 3), np.ones((20, 200), np.float32)
    solve = jax.jit(lambda h: inae_jax.diffuse(graph, h, 1.0).value)
    assert "tensor<20x50xf32>" in solve.lower(h).as_text()
    assert "tensor<20x50xf32>" not in lowered(solve, h)


def test_float32_is_the_default():
    assert not any("bf16" in product for product in mcae_products("float32", alpha=1))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(
    "changes",
    [{}, {"form": "penalty"}, *({"method": name} for name in ("ae", "dae", "cae", "rbm"))],
    ids=str,
)
def test_every_inae_step_takes_the_type_asked_for(changes, dtype):
    settings = StackSettings(reconstruction="cross_entropy", dtype=dtype, **changes)
    params, batch = init_layer(KEY, 6, 4), training_data(settings, ROWS, KEY)
    if settings.method == "inae":
        gather = Increments(settings, batch, KEY).start_round(0, params)
        batch = jax.tree.map(lambda leaf: leaf[0], gather(np.arange(20)[None], np.zeros(1, int)))
    products = products_of_a_step(layer_loss(settings), params, batch)
    of_matrices = filter(TWO_MATRICES.search, products)
    assert {"bf16" in product for product in of_matrices} == {dtype == "bfloat16"}


@pytest.mark.parametrize("devices", [1, 4])
def test_the_solve_and_its_gradient_stay_in_float32(devices):
    def size(h, graph):
        return inae_jax.diffuse(graph, h, 1.0, devices=jax.devices()[:devices]).value.var()

    h, graph = jnp.asarray(ROWS, jnp.bfloat16), inae_jax.knn_graph(ROWS, 3)
    text = lowered(jax.grad(size), h, graph)
    assert "stablehlo.while" in text
    assert not PRODUCT.findall(text)
    assert set(re.findall(r"stablehlo\.(\w+).*bf16", text)) == {"convert"}


def test_the_neighbour_search_asks_for_full_float32():
    ids = np.zeros((1, 4), np.int32)
    text = lowered(lambda x: neighbours._search_by_products(x, x[:, 0], 3, ids), ROWS)
    assert {"HIGHEST" in product for product in PRODUCT.findall(text)} == {True}


def test_bfloat16_learns_about_the_same_features():
    full, half = (
        fit_stack(StackSettings(hidden=(4,), rounds=1, steps_per_round=30, dtype=dtype), ROWS, 0)
        for dtype in ("float32", "bfloat16")
    )
    assert half.layers[0]["encoder"]["kernel"].dtype == np.float32
    assert 0 < np.abs(full.transform(ROWS) - half.transform(ROWS)).max() < 0.02
