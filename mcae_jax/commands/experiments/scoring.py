"""Trains the cells of `mcae experiment`, and takes the MCAE paper's measures."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Annotated, Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from pydantic import Field, PositiveInt
from sklearn.neighbors import NearestNeighbors

from mcae_jax.arrays.rows import BLOCK_ROWS, in_blocks, sample_ids
from mcae_jax.commands.data.splits import Splits
from mcae_jax.commands.experiments import methods
from mcae_jax.commands.experiments.plan import Method, Plan, Setup
from mcae_jax.commands.experiments.runner import Cell, Measure, Outcome
from mcae_jax.commands.measures import fit_pca, mse, psnr
from mcae_jax.geometry.derivatives import chart_over
from mcae_jax.geometry.estimate import Estimator
from mcae_jax.losses.curvature import distinct_pairs
from mcae_jax.networks.dense import Autoencoder
from mcae_jax.objective.fit import mcae_objective
from mcae_jax.runs import ModelSettings, seeded_state
from mcae_jax.training.loop import EarlyStopping
from mcae_jax.training.settings import TrainSettings
from mcae_jax.training.sweep import Member, Sweep

FigureName = Literal["scores", "examples", "manifolds", "curvature", "densities"]
PAPER_PATIENCE = 10
MSE = Measure("mse", "MSE x 1,000, clean rows in", "mse", 1e3)
DENOISING_MSE = Measure("denoising_mse", "MSE x 1,000, noisy rows in", "denoising_mse", 1e3)
PSNR = Measure("psnr", "PSNR in dB, clean rows in", "mse", higher_is_better=True)
DENOISING_PSNR = Measure("denoising_psnr", "PSNR in dB, noisy rows in", "denoising_mse", 1, True)
CURVATURE = Measure("curvature", "Mean extrinsic curvature, at training rows", "mse")
MEASURES = (MSE, DENOISING_MSE, PSNR, DENOISING_PSNR, CURVATURE)

EXAMPLES = 8
CURVE_POINTS = 1000
CURVATURE_DRAWS = 16

_reconstruct = jax.jit(Autoencoder.reconstruct_rows, static_argnums=0)


class SweepSettings(TrainSettings):
    together: PositiveInt = Field(default=1, exclude=True)  # It is no part of a cell's name.


class MeasuredModel(ModelSettings):
    curvature_points: PositiveInt | None = None


class McaeSetup(Setup):
    model: MeasuredModel
    train: SweepSettings = SweepSettings()


class McaePlan(Plan):
    figures: tuple[FigureName, ...] = ("scores",)
    joint_parents: tuple[Annotated[int, Field(ge=-1)], ...] = ()


def train_cells(
    cells: Sequence[Cell], data: Sequence[Splits]
) -> tuple[Autoencoder, list[tuple[Any, list[float]]]]:
    """The network, and each cell's parameters and validation errors over time.

    As in the paper, training stops early on clean data and runs to the end on noisy data.
    """
    setup, method, rows = cells[0].setup, cells[0].method, data[0].train.noisy
    # Objectives differ in form, so cannot be stacked.
    if method.takes("fitted") and len(cells) > 1:
        alone = [train_cells([cell], [splits]) for cell, splits in zip(cells, data, strict=True)]
        return alone[0][0], [results[0] for _, results in alone]
    network = setup.model.build(rows.shape[1:], variational=method.takes("posterior"))
    options, optimizer = setup.train, setup.train.optimizer(len(rows))
    stops_early = not setup.data.noise or method.function is methods.ae_early
    members = []
    for cell, splits in zip(cells, data, strict=True):
        key, mean = jax.random.key(cell.seed), splits.train.noisy.mean(axis=0)
        state = seeded_state(network, optimizer, key, mean)
        members.append(Member(state, _arrays(cell, splits), len(rows)))
    # A short group is filled up, since another size would be compiled anew.
    members += members[-1:] * (options.together - len(members)) * (not method.takes("fitted"))
    trained = _sweep(network, method, optimizer).train(
        members,
        steps=options.steps(len(rows)),
        batch_size=options.batch_size,
        report_every=options.report_every,
        stopping=EarlyStopping((options.patience or PAPER_PATIENCE) if stops_early else None),
    )
    chosen = [(t.best if stops_early and not t.diverged else t.last, t.scores) for t in trained]
    return network, chosen[: len(cells)]


def _arrays(cell: Cell, splits: Splits) -> dict[str, Any]:
    """Training and stopping see only noisy rows."""
    rows = splits.train.noisy
    arrays: dict[str, Any] = {
        "rows": rows,
        "validation": splits.validation.noisy,
        "coefficient": None if cell.coefficient is None else np.float32(cell.coefficient),
    }
    if cell.method.takes("fitted"):
        objective = mcae_objective(rows, cell.setup.model.latent_dim)
        # Each name of a chart would be compiled anew.
        arrays["fitted"] = replace(objective, chart_name=None)
    if cell.method.takes("neighbours"):
        search = NearestNeighbors(n_neighbors=min(methods.NEIGHBOURS, len(rows) - 1))
        arrays["graph"] = search.fit(rows.reshape(len(rows), -1)).kneighbors()[1]
    return arrays


@lru_cache(maxsize=64)
def _sweep(network: Autoencoder, method: Method, optimizer: optax.GradientTransformation) -> Sweep:
    def loss(params: Any, data: dict, ids: Array, key: Array, *, step: Array) -> Array:
        extras: dict[str, Any] = dict(method.options)
        if method.takes("posterior"):
            extras["posterior"] = partial(network.posterior, params)
        if method.takes("neighbours"):
            extras["neighbours"] = data["rows"][data["graph"][ids]]
        if method.takes("network_kernels"):
            leaves = jax.tree.leaves((params["decoder"], params["encoder"]))
            extras["network_kernels"] = [leaf for leaf in leaves if leaf.ndim > 1]
        if method.takes("fitted"):
            extras["fitted"] = data["fitted"]
        if method.takes("step_number"):
            extras["step_number"] = step
        encode, decode = partial(network.encode, params), partial(network.decode, params)
        return method.function(
            encode, decode, data["rows"][ids], data["coefficient"], key, **extras
        )

    def validate(params: Any, data: dict) -> Array:
        def error(x: Array) -> Array:
            return jnp.mean((network.decode(params, network.encode(params, x)) - x) ** 2)

        return jax.lax.map(error, data["validation"], batch_size=BLOCK_ROWS).mean()

    return Sweep(loss, validate, optimizer)


def score_cells(cells: Sequence[Cell], data: Sequence[Splits]) -> list[Outcome]:
    setup = cells[0].setup
    if cells[0].method.function is methods.pca:
        flat = {"test_curvature": 0.0} if setup.model.curvature_points else {}
        return [_errors(_pca(setup, splits), setup, splits) | flat for splits in data]
    network, trained = train_cells(cells, data)
    outcomes = []
    for (params, history), splits in zip(trained, data, strict=True):
        block = min(len(splits.test.clean), BLOCK_ROWS)
        reconstruct = partial(in_blocks, partial(_reconstruct, network, params), size=block)
        outcomes.append(_errors(reconstruct, setup, splits) | {"history": np.array(history)})
        if count := setup.model.curvature_points:
            rows = splits.train.noisy
            values = np.asarray(_curvatures(network, params, rows[sample_ids(len(rows), count)]))
            outcomes[-1] |= {"curvatures": values, "test_curvature": values.mean()}
    return outcomes


def for_figures(rows: np.ndarray) -> np.ndarray:
    """The test rows that the figures show: a whole curve, or a few larger samples."""
    return rows[: CURVE_POINTS if rows[0].size <= 3 else EXAMPLES]


def _pca(setup: Any, splits: Splits) -> Callable[[np.ndarray], np.ndarray]:
    return fit_pca(splits.train.noisy, setup.model.latent_dim, setup.model.output == "sigmoid")


def _errors(reconstruct: Callable[[np.ndarray], np.ndarray], setup: Any, splits: Splits) -> Outcome:
    outcome: Outcome = {}
    for part, rows in (("validation", splits.validation), ("test", splits.test)):
        outputs = {"": reconstruct(rows.clean)}
        if setup.data.noise:
            outputs["denoising_"] = reconstruct(rows.noisy)
        for kind, output in outputs.items():
            outcome[f"{part}_{kind}mse"] = error = mse(output, rows.clean)
            if part == "test" and setup.model.output == "sigmoid":
                outcome[f"test_{kind}psnr"] = psnr(error)
    outcome["from_clean"] = for_figures(outputs[""]).copy()
    outcome["from_noisy"] = for_figures(outputs.get("denoising_", outputs[""])).copy()
    return outcome


@partial(jax.jit, static_argnames="network")
def _curvatures(network: Autoencoder, params: Any, rows: Array) -> Array:
    """At the rows' latent points, as the mean of a few draws. One draw is exact for a curve."""
    draws, key = CURVATURE_DRAWS if network.latent_dim > 1 else 1, jax.random.key(0)
    *keys, pair_key, step_key = jax.random.split(key, draws + 2)
    decode, zs, _ = chart_over(partial(network.decode, params), network.encode_rows(params, rows))
    ends = zs[distinct_pairs(len(zs), pair_key, len(zs))]
    estimate = jax.vmap(Estimator().prepared(decode, ends, None, step_key, 1), (None, None, 0))
    return jax.lax.map(lambda z: estimate(z, None, jnp.stack(keys)).mean(), zs)
