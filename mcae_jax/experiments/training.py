"""Trains a group of an experiment's cells."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from sklearn.neighbors import NearestNeighbors

from mcae_jax.core.arrays.blocks import BLOCK_ROWS
from mcae_jax.core.data.splits import Splits
from mcae_jax.core.experiments.cells import Cell
from mcae_jax.core.experiments.methods import Method
from mcae_jax.core.training.stopping import EarlyStopping
from mcae_jax.core.training.sweep import Member, Sweep
from mcae_jax.experiments import methods
from mcae_jax.networks.dense import Autoencoder
from mcae_jax.objective.fit import mcae_objective
from mcae_jax.runs.model import seeded_state

PAPER_PATIENCE = 10


def train_cells(
    cells: Sequence[Cell], data: Sequence[Splits]
) -> tuple[Autoencoder, list[tuple[Any, list[float]]]]:
    """The network, and each cell's parameters and validation errors over time.

    As in the paper, training stops early on clean data and runs to the end on noisy data.
    """
    setup, method, rows = cells[0].setup, cells[0].method, data[0].train.noisy
    if (
        method.takes("fitted") and len(cells) > 1
    ):  # Objectives differ in form, so cannot be stacked.
        alone = [train_cells([cell], [splits]) for cell, splits in zip(cells, data, strict=True)]
        return alone[0][0], [results[0] for _, results in alone]
    network = setup.model.build(rows.shape[1:], variational=method.takes("posterior"))
    options, optimizer = setup.train, setup.train.optimizer(len(rows))
    stops_early = not setup.data.noise or method.function is methods.ae_early
    members = [
        Member(
            seeded_state(
                network, optimizer, jax.random.key(cell.seed), splits.train.noisy.mean(axis=0)
            ),
            _arrays(cell, splits),
            len(rows),
        )
        for cell, splits in zip(cells, data, strict=True)
    ]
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
        # Each name of a chart would be compiled anew.
        arrays["fitted"] = replace(
            mcae_objective(rows, cell.setup.model.latent_dim), chart_name=None
        )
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
