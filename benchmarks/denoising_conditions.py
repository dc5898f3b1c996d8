"""`MCAE()` on few rows, odd units, gaps, jumps, clipped noise and larger data.

python -m benchmarks.denoising_conditions sine demonstrations units
python -m benchmarks.denoising_conditions gaps jumps clipped timing --salsa F --mnist F
"""

import argparse
import time
from collections.abc import Iterator
from functools import partial
from typing import Any

import jax
import numpy as np
from scipy.optimize import least_squares
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer, KNNImputer

from benchmarks.denoising_cases import Case, add_file_options, load_case
from mcae_jax import MCAE, init_state, reconstruction_loss, train
from mcae_jax.commands.data.splits import sine as sine_curve
from mcae_jax.commands.measures import fit_pca, mse, psnr
from mcae_jax.losses.terms import Loss
from mcae_jax.networks.dense import MLP, Autoencoder
from mcae_jax.noise.axes import fit_axes
from mcae_jax.training.devices import ReusableLoss
from mcae_jax.training.settings import adam

Lines = Iterator[str]


def fit(rows: np.ndarray, seed: int = 0, **options: Any) -> MCAE:
    return MCAE(random_state=seed, verbose=False, **options).fit(rows)


def against_wiener(case: Case, model: MCAE) -> str:
    wiener = case.noise * fit_axes(case.noisy / case.noise).shrink(case.noisy_new / case.noise)
    ours = case.score(model.denoise(case.noisy_new, keep_jumps=False))
    noise = np.median(model.noise_) / case.noise
    return f"MCAE {ours:.2f} dB, Wiener {case.score(wiener):.2f} dB, noise / true {noise:.2f}"


def sine(files: argparse.Namespace) -> Lines:
    clean, errors = sine_curve(np.linspace(0, 1, 1000)), []
    for seed in range(5):
        noise = np.random.default_rng(seed).normal(0, 0.3, (50, 2))
        model = fit(sine_curve(np.linspace(0, 1, 50)) + noise, seed)
        decoded = model.inverse_transform(model.transform(clean))
        errors.append([mse(model.denoise(clean, noise="fitted"), clean), mse(decoded, clean)])
    yield "MSE {:.4f} denoised, {:.4f} on the manifold".format(*np.mean(errors, axis=0))


def demonstrations(files: argparse.Namespace) -> Lines:
    """Leaves out each of ten paths in the plane, from three two-parameter families."""
    for seed, family in enumerate((_arcs, _reaches, _hops), start=10):  # 0 to 2 shaped the method.
        a, b = np.random.default_rng(seed).uniform(-1, 1, (2, 10, 1))
        paths, errors = np.stack(family(a, b, np.linspace(0, 1, 50)), axis=2), []
        for left_out in range(10):
            rest, held = np.delete(paths, left_out, axis=0), paths[[left_out]]
            ours = fit(rest, noise=0, latent_dim=2), fit(rest, noise=0, latent_dim=2, alpha=0)
            nearest = [model.denoise(held) for model in ours]
            nearest += [_nearest_on_plain_ae(rest, held), fit_pca(rest, 2)(held)]
            errors.append([mse(path, held) ** 0.5 for path in nearest])
        line = "RMS distance: MCAE {:.4f}, with α = 0 {:.4f}, plain AE {:.4f}, PCA {:.4f}"
        yield f"{family.__name__[1:]}, {line.format(*np.mean(errors, axis=0))}"


def _arcs(a: np.ndarray, b: np.ndarray, t: np.ndarray) -> list[np.ndarray]:
    return [np.cumsum(part(a + 1.5 * b * t), axis=1) / len(t) for part in (np.cos, np.sin)]


def _reaches(a: np.ndarray, b: np.ndarray, t: np.ndarray) -> list[np.ndarray]:
    swerve = 0.3 * b * np.sin(np.pi * t) * np.cos(2 * a)
    return [t * np.cos(a) * (1 + 0.3 * b), t * np.sin(a) + swerve]


def _hops(a: np.ndarray, b: np.ndarray, t: np.ndarray) -> list[np.ndarray]:
    return [t + 0 * a, (1 + 0.4 * a) * np.exp(-(((t - 0.5) / 0.15 - b) ** 2))]


def _plain_ae(shape: tuple[int, ...]) -> Autoencoder:
    return Autoencoder(MLP((64, 64), (2,)), MLP((64, 64), shape), shape, 2)


def _plain_loss(shape: tuple[int, ...]) -> Loss:
    reconstruct = _plain_ae(shape).reconstruct_rows
    return lambda params, x, key: (reconstruction_loss(reconstruct(params, x), x), {})


def _nearest_on_plain_ae(rows: np.ndarray, held: np.ndarray) -> np.ndarray:
    """The paper's network from a random start, searched for its nearest point as ours is."""
    shape, mean, scale = rows.shape[1:], rows.mean(axis=0), rows.std(axis=0).mean()
    network, key, optimizer = _plain_ae(shape), jax.random.key(0), adam(1e-3)
    state, data = init_state(network.init(key), optimizer, key), (rows - mean) / scale
    loss = ReusableLoss(_plain_loss, shape)
    params = train(loss, state, optimizer, data, steps=3000, progress=False).params
    target = (held[0] - mean) / scale
    decode = jax.jit(partial(network.decode, params))
    start = network.encode(params, target)
    found = least_squares(lambda z: np.ravel(decode(z) - target), start, diff_step=1e-3)
    return mean + scale * np.asarray(decode(found.x))[None]


def units(files: argparse.Namespace) -> Lines:
    for name in "helix", "salsa":
        case = load_case(name, files, 0)
        columns = np.arange(case.noisy.shape[1])
        for change, scale, shift in (
            ("as it is", 1, 0),
            ("all x 1000, one column + 1e6", 1000, 1e6 * (columns == 3)),
            ("three columns x 1000", np.where(np.isin(columns, (4, 9, 17)), 1000, 1), 0),
            ("every other column x 1000", np.where(columns % 2, 1000, 1), 0),
        ):
            denoised = fit(case.noisy * scale + shift).denoise(case.noisy_new * scale + shift)
            yield f"{name}, {change}: {case.score((denoised - shift) / scale):.2f} dB"


def gaps(files: argparse.Namespace) -> Lines:
    case, random = load_case("salsa", files, 0), np.random.default_rng(1)
    holed, new = (
        np.where(random.random(x.shape) < 0.1, np.nan, x) for x in (case.noisy, case.noisy_new)
    )
    for name, filled in (
        ("MCAE", fit(holed).denoise(new)),
        *(
            (f"KNNImputer({k})", KNNImputer(n_neighbors=k).fit(holed).transform(new))
            for k in (5, 20)
        ),
        ("IterativeImputer", IterativeImputer(random_state=0).fit(holed).transform(new)),
    ):
        error = mse(filled[np.isnan(new)], case.clean_new[np.isnan(new)])
        yield f"{name}: {psnr(error):.2f} dB on the filled cells"


def jumps(files: argparse.Namespace) -> Lines:
    case, random = load_case("salsa", files, 0), np.random.default_rng(1)
    noisy, new = (
        x + 10 * case.noise * random.choice([-1, 0, 1], x.shape, p=[0.005, 0.99, 0.005])
        for x in (case.noisy, case.noisy_new)
    )
    yield against_wiener(case._replace(noisy=noisy, noisy_new=new), fit(noisy))


def clipped(files: argparse.Namespace) -> Lines:
    for name in "digits", "mnist":
        case = load_case(name, files, 0)
        case = case._replace(noisy=case.noisy.clip(0, 1), noisy_new=case.noisy_new.clip(0, 1))
        yield f"{name}: {against_wiener(case, fit(case.noisy, bounds=(0, 1)))}"


def timing(files: argparse.Namespace) -> Lines:
    usual = [(name, noise, 1) for name in ("salsa", "mnist") for noise in (0.1, 0.3)]
    for name, noise, copies in (*usual, ("salsa", 0.1, 10)):
        case = load_case(name, files, 0, noise)
        clean = np.tile(case.clean, (copies, 1))
        case = case._replace(noisy=clean + np.random.default_rng(1).normal(0, noise, clean.shape))
        jax.clear_caches()
        start = time.perf_counter()
        model = fit(case.noisy, bounds=case.bounds)
        seconds = time.perf_counter() - start
        yield f"{name} {clean.shape}, noise {noise}: {seconds:.0f} s, {against_wiener(case, model)}"


CONDITIONS = {f.__name__: f for f in (sine, demonstrations, units, gaps, jumps, clipped, timing)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("conditions", nargs="+", choices=CONDITIONS)
    add_file_options(parser)
    options = parser.parse_args()
    for name in options.conditions:
        for line in CONDITIONS[name](options):
            print(f"{name}: {line}", flush=True)


if __name__ == "__main__":
    main()
