"""Whether curvature in the encoder's frame trains as well as the dense estimator, and its bias.

python -m benchmarks.encoder_frame --fashion TEST_IMAGES --salsa SALSA
"""

import argparse
from dataclasses import dataclass, field
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import mcae_jax
from benchmarks import fashion_vae
from benchmarks.manifolds import Data, draw
from benchmarks.own_loop import FIRST_SEED, network, real_sets, train
from mcae_jax.display import markdown_table

# Of `auto_alpha`'s value.
FACTORS, FIRST_STEP = (1, 4, 16, 64), 200
HEADER = ["Data", "Activation", "Input noise", "No penalty", "Dense", "Encoder", "Value over dense"]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Penalised:
    """Eq. 6 at every point of the batch, with a logarithm that bounds the gradient at a cusp."""

    alpha: float
    noise: float
    uses_encoder: bool = field(metadata={"static": True})

    def __call__(self, encode: Any, decode: Any, rows: Array, key: Array, *, step: Array) -> tuple:
        noise_key, key = jax.random.split(key)
        zs = encode(rows + self.noise * jax.random.normal(noise_key, rows.shape))
        curvature = mcae_jax.curvature_loss(
            decode, zs, key, encode=encode if self.uses_encoder else None
        )
        knee = rows.var(axis=0).sum()
        penalty = knee * jnp.log1p((step >= FIRST_STEP) * self.alpha * curvature / knee)
        return mcae_jax.reconstruction_loss(decode(zs), rows) + penalty, {}


@partial(jax.jit, static_argnums=0)
def _bias(activation: str, params: Any, rows: Array) -> Array:
    encode, decode = (partial(network, activation, part) for part in params)
    penalty = partial(mcae_jax.curvature_loss, decode, encode(rows), jax.random.key(0))
    return penalty(encode=encode) / penalty()


def line(data: Data, activation: str, noise: float) -> list[str]:
    """Each estimator's α is chosen on the clean validation rows."""
    unit = float(mcae_jax.auto_alpha(data.train, data.noise))

    def best(uses_encoder: bool, factors: tuple) -> tuple[Any, str]:
        losses = (Penalised(factor * unit, noise, uses_encoder) for factor in factors)
        runs = [train(each, 0.0, data, FIRST_SEED, activation, data.dimension) for each in losses]
        params, errors = runs[place := int(np.nanargmin([errors[-1, 0] for _, errors in runs]))]
        decibels = -10 * np.log10(data.unit**2 * errors[-1, 1])
        return params, f"{decibels:.2f}" + f" at {factors[place]}" * (len(factors) > 1)

    params, ours = best(True, FACTORS)
    bias = _bias(activation, params, data.test)
    return [best(True, (0,))[1], best(False, FACTORS)[1], ours, f"{bias:.2f}"]


def idle_units_table(folder: Path) -> str:
    """Readings at the codes of 200 test images, on autoencoders that were not penalised."""
    lines, rows = [], fashion_vae.read_images(folder, "t10k")
    for activation in "elu", "relu":
        layers = fashion_vae.train(activation, fashion_vae.read_images(folder, "train")[:10_000])
        lines.append([activation, *(f"{x:.3g}" for x in _readings(activation, layers, rows[:200]))])
    return markdown_table(["Activation", "Used units", "Those alone", "Dense", "Encoder"], lines)


def _readings(activation: str, layers: Any, rows: np.ndarray) -> list:
    def encode(x: Any) -> Array:
        return network(activation, layers[0], x)[..., : fashion_vae.LATENT_DIM]

    def decode(z: Array) -> Array:
        return jax.nn.sigmoid(network(activation, layers[1], z))

    zs, keys = encode(rows), jax.random.split(jax.random.key(0), 10)
    used = np.flatnonzero(zs.std(axis=0) > zs.std(axis=0).max() / 4)

    def reading(decode: Any, zs: Array, **options: Any) -> Array:
        return jax.lax.map(partial(mcae_jax.curvature_loss, decode, zs, **options), keys).mean()

    alone = reading(lambda z: decode(zs.mean(axis=0).at[used].set(z)), zs[:, used])
    return [len(used), alone, reading(decode, zs), reading(decode, zs, encode=encode)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in "fashion", "mnist", "cifar", "salsa", "martial":
        parser.add_argument(f"--{name}", help="a file of that data")
    parser.add_argument("--cases", nargs="+", default=["fashion", "salsa"])
    parser.add_argument("--vae", type=Path, help="Fashion-MNIST's folder, for idle units instead")
    options, lines = parser.parse_args(), []
    if options.vae:
        return print(idle_units_table(options.vae))
    for name, activation, is_noised in product(options.cases, ("elu", "relu"), (False, True)):
        data = draw(real_sets(options)[name], FIRST_SEED, test_rows=500)
        found = line(data, activation, is_noised * data.noise)
        lines.append([name, activation, "yes" if is_noised else "no", *found])
        print(*lines[-1], sep=" | ", flush=True)
    print(markdown_table(HEADER, lines))


if __name__ == "__main__":
    main()
