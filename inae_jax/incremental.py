"""The InAE paper's Algorithm 1 for one layer, as a loss and its data round by round."""

from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import randomized_svd

from inae_jax.diffusion import Solved, diffuse, diffusion_embedding
from inae_jax.graph.build import adaptive_graph, knn_graph
from inae_jax.graph.graph import Graph
from inae_jax.layer import Params, decoding_error, draw_copies, encode, features, fixed_copies
from inae_jax.losses import penalty_form_loss, sample_edges, solve_form_loss
from inae_jax.settings import StackSettings
from mcae_jax.arrays.rows import in_blocks
from mcae_jax.losses.terms import Loss
from mcae_jax.parallel import own_devices
from mcae_jax.training.feeds import Gather, rows_of

# Targets are learnt to a few per cent at best, and float32 cannot reach 1e-5 for a long step.
SOLVE_TOLERANCE = 1e-3
FRESH_COPIES_AVERAGED = 3
GRAPH_COMPONENTS = 50
# Of a whitened target. Less leaves the features to the reconstruction; more is clipped.
TARGET_DEVIATION = 0.3


def incremental_loss(settings: StackSettings) -> Loss:
    """Eq. 10 or Eq. 12. Not composed, since both terms must see the same noisy copy."""

    def loss(params: Params, batch: dict, key: Array) -> tuple[Array, dict[str, Array]]:
        noisy, copies = draw_copies(settings, batch, key)
        h = encode(params, noisy)
        fit = decoding_error(params, h, batch["rows"], settings.reconstruction)
        anchors = batch["anchors"]
        anchor = anchors[jnp.arange(len(h)), copies % anchors.shape[1]]
        if settings.form == "solve":
            pull = solve_form_loss(h, anchor)
        else:
            # Fixed copies share a key, so that an edge joins two copies of the same number.
            keys = [jax.random.fold_in(key, n) for n in (1, 1 if settings.copies else 2)]
            noisy_ends = map(partial(draw_copies, settings), batch["ends"], keys)
            ends = [encode(params, noisy_end) for noisy_end, _ in noisy_ends]
            pull = penalty_form_loss(h, anchor, ends[0], ends[1], batch["weights"], 1.0)
        total = fit + batch["alpha"][0] * pull
        return total, {"reconstruction": fit, "diffusion": pull}

    return loss


class Increments:
    """Round 0 is plain denoising. Each later one diffuses the features so far by one step."""

    def __init__(self, settings: StackSettings, data: dict[str, np.ndarray], edge_key: Array):
        self.settings, self.data, self.edge_key = settings, data, edge_key
        self.input_graph = cache(partial(build_graph, settings, data["rows"]))

    def start_round(self, number: int, params: Params) -> Gather:
        settings, rows = self.settings, self.data["rows"]
        params = jax.device_get(params)  # Or each placement of them would compile again.
        clean_features = cache(partial(features, params, rows))
        if settings.whitens():
            anchors = clean_features()[:, None]
        else:
            anchors = _noisy_features(settings, params, self.data)
        if settings.rebuild_graph and number:
            graph = build_graph(settings, clean_features())
        else:
            graph = self.input_graph()
        tau = settings.tau / float(graph.degrees.mean())
        if settings.form == "solve" and number:
            anchors = _targets(settings, graph, anchors, tau).clip(0, 1)

        pick = rows_of(self.data)

        def gather(ids: np.ndarray, steps: np.ndarray) -> dict[str, Any]:
            alpha = np.full(ids.shape, settings.diffusion_weight() if number else 0, np.float32)
            batch = pick(ids, steps) | {"anchors": anchors[ids], "alpha": alpha}
            if settings.form == "penalty":
                *ends, weights = map(np.asarray, _edges_like(ids, graph, steps, self.edge_key))
                batch |= {"ends": [pick(end, steps) for end in ends], "weights": tau * weights}
            return batch

        return gather


def _noisy_features(settings: StackSettings, params: Params, data: dict) -> np.ndarray:
    """Hᵗ, with shape (rows, blocks, width): one block per copy, or one for their mean."""
    encode_block = partial(_encode_copies, settings.structure(), params)
    return in_blocks(
        lambda ids: encode_block({name: values[ids] for name, values in data.items()}),
        np.arange(len(data["rows"])),
    )


@partial(jax.jit, static_argnames="settings")
def _encode_copies(settings: StackSettings, params: Params, batch: dict) -> Array:
    def one(copy: Array) -> Array:
        return encode(params, fixed_copies(settings, batch, jnp.full(len(batch["rows"]), copy)))

    each = jax.vmap(one, out_axes=1)(jnp.arange(settings.copies or FRESH_COPIES_AVERAGED))
    averaged = settings.average_copies or settings.copies is None
    return each.mean(axis=1, keepdims=True) if averaged else each


def build_graph(settings: StackSettings, rows: np.ndarray) -> Graph:
    if settings.graph == "principal":
        rows = _directions(rows)
    build = adaptive_graph if settings.graph == "adaptive" else knn_graph
    return build(
        rows, settings.neighbours(len(rows)), weights=settings.weights, sigma=settings.sigma
    )


def _components(rows: np.ndarray, count: int) -> np.ndarray:
    axes, lengths, _ = randomized_svd(rows - rows.mean(axis=0), count, n_iter=3, random_state=0)
    return axes * lengths


def _directions(rows: np.ndarray) -> np.ndarray:
    """Points on a sphere, whose distances are cosines.

    The further coordinate keeps apart rows that differ only in length, as rings in a plane do.
    """
    scores = _components(rows, GRAPH_COMPONENTS)
    return normalize(np.pad(scores, ((0, 0), (0, 1)), constant_values=scores[:, 0].std()))


def _targets(settings: StackSettings, graph: Graph, h: np.ndarray, tau: float) -> np.ndarray:
    """What the features `h`, of shape (rows, blocks, width), are pulled towards in a round."""
    solver: dict[str, Any] = {"tolerance": SOLVE_TOLERANCE, "devices": own_devices()}
    if not (settings.components and settings.whitens()):
        # Diffusion also shrinks features, which only drives the sigmoids to their linear middle.
        return _value(diffuse(graph, h, tau, keep_variance=settings.keep_variance, **solver))
    h = h[:, 0]
    smooth = _value(diffusion_embedding(graph, _components(h, settings.components), tau, **solver))
    # Of all rotations into the layer's units, the one that asks the least change of them.
    left, _, right = np.linalg.svd(smooth.T @ (h - h.mean(axis=0)), full_matrices=False)
    targets = (smooth - smooth.mean(axis=0)) @ (left @ right)
    return (0.5 + TARGET_DEVIATION * targets / (targets.std() or 1))[:, None]


def _value(solved: Solved) -> np.ndarray:
    if not solved.converged:
        raise FloatingPointError(
            f"a diffusion solve did not converge (residual {solved.residual:.2g}); "
            "use a smaller tau"
        )
    return np.asarray(solved.value)


@jax.jit
def _edges_like(ids: Array, graph: Graph, steps: Array, key: Array) -> Any:
    """One edge for each row of each step's batch, in the (steps, rows) shape of `ids`."""

    # The row's number is in the key, so the draw does not depend on which process reads it.
    def one(number: Array, step: Array) -> Any:
        edges = sample_edges(graph, 1, jax.random.fold_in(jax.random.fold_in(key, step), number))
        return jax.tree.map(jnp.squeeze, edges)

    return jax.vmap(jax.vmap(one, (0, None)))(ids, steps)
