"""One of everything that is saved. Run this file to add the current format."""

import contextlib
import shutil
import tempfile
from pathlib import Path
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd

import inae_jax.commands.cli
import mcae_jax.commands.cli
from mcae_jax.denoiser.models.pipeline import STAGES
from mcae_jax.noise.kinds import KINDS
from mcae_jax.storage.formats import FORMAT

COMMANDS = {
    "mcae-run": "train sine model.hidden=[4] compare=false train.epochs=20 train.report_every=5 "
    "train.checkpoint_every=10 train.patience=9",
    "inae-run": "train moons data.train_rows=40 data.test_rows=20 model.hidden=[4] "
    "model.graph=knn model.rounds=1 model.steps_per_round=5",
    "mcae-experiment": "experiment table1 methods=[pca] seeds=1 conditions.noise=0.1",
}
WAVES = 30 + 20 * np.sin(np.arange(60)[:, None] / 5 + np.arange(18))
WAVES += 7 * np.sin(np.arange(WAVES.size) ** 2).reshape(WAVES.shape)
AS_FITTED = {"noise": "fitted", "keep_jumps": False}


def run_command(name):
    app = inae_jax.commands.cli.app if name.startswith("inae") else mcae_jax.commands.cli.app
    assert not app([*COMMANDS[name].split(), "--out", name], standalone_mode=False)


def blank_state():
    return mcae_jax.init_state({"w": jnp.zeros((2, 3))}, optax.adam(1e-3), jax.random.key(0))


def results(rows):
    """What the models in the current folder make of these rows."""
    table = pd.DataFrame(rows).add_prefix("x")
    denoiser, run = mcae_jax.MCAE.load("mcae-model"), mcae_jax.load_run("mcae-run")
    state = mcae_jax.restore_state("state", blank_state())
    kinds = {path.name: mcae_jax.MCAE.load(path) for path in sorted(Path().glob("kind-*"))}
    objectives = {}
    for path in Path().glob("objective-*"):
        objective = mcae_jax.load_objective(path)
        encode, decode = objective.adapt(lambda x: x[:1], lambda z: jnp.tile(jnp.sin(z), 18))
        objectives[path.name] = np.append(decode(encode(WAVES[0])), objective.alpha)
    return {
        **objectives,
        **{
            name: np.stack([m.denoise(WAVES, **AS_FITTED), m.standard_error(WAVES, **AS_FITTED)])
            for name, m in kinds.items()
        },
        "denoised": denoiser.denoise(table, **AS_FITTED),
        "codes": denoiser.transform(table),
        "noise": denoiser.noise_,
        "features": inae_jax.InAE.load("inae-model").transform(table.fillna(0)),
        "run features": inae_jax.InAE.load("inae-run").transform(np.eye(9)),
        "reconstruction": run.decode(run.encode(jnp.ones(2))),
        "state": np.append(state.params["w"], state.step),
    }


def save_everything():
    random = np.random.default_rng(0)
    bumps = np.exp(-((np.arange(20) - random.uniform(0, 20, (600, 1))) ** 2) / 8)
    table = pd.DataFrame(bumps + random.normal(0, 0.15, bumps.shape)).add_prefix("x")
    denoiser = mcae_jax.MCAE(1, alpha=0.1, max_steps=200, random_state=0).fit(table)
    assert len(denoiser._fitted.pipeline.stages) == len(STAGES), "the fixture needs every stage"
    denoiser.save("mcae-model")
    with mock.patch("mcae_jax.denoiser.fit.STAGES", STAGES[:1]):
        for kind in KINDS:
            temporal, options = kind == "gaussian", {"noise": 5, "random_state": 0}
            mcae_jax.MCAE(noise_kind=kind, temporal=temporal, **options).fit(WAVES).save(
                f"kind-{kind}"
            )
    brief = {"inner": 4, "rounds": 1, "steps_per_round": 5, "random_state": 0}
    inae_jax.InAE((5, 3), **brief).fit(table).save("inae-model")
    for chart in "auto", "flat":
        mcae_jax.mcae_objective(WAVES, 1, noise=5, chart=chart).save(f"objective-{chart}")
    state = blank_state()._replace(params={"w": jnp.arange(6.0).reshape(2, 3)}, step=jnp.int32(7))
    mcae_jax.save_state("state", state)
    for name in COMMANDS:
        run_command(name)
    rows = table[:6].to_numpy(copy=True)
    rows[0, 3] = np.nan
    np.savez("expected.npz", rows=rows, **results(rows))
    for picture in Path().rglob("*.png"):
        picture.unlink()
    for note in Path().rglob("commit_success.txt"):  # Orbax writes this folder's path there.
        note.write_text("")


if __name__ == "__main__":
    archive = Path(__file__).resolve().with_name(f"format-{FORMAT}.zip")
    if archive.exists():
        raise SystemExit(f"{archive.name} exists, and stands for what users have saved")
    jax.config.update("jax_num_cpu_devices", 4)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        save_everything()
        shutil.make_archive(str(archive.with_suffix("")), "zip", folder)
