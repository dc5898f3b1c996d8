"""What the benchmark reports. No test compares times."""

import jax.numpy as jnp
import numpy as np
import pytest
from command_line import assert_refused, contents, mcae, read_csv

from decoders import mlp, random_layers
from mcae_jax import benchmark_curvature
from mcae_jax.commands import benchmark as command
from mcae_jax.training import benchmark as cost


@pytest.fixture(autouse=True)
def brief(monkeypatch):
    monkeypatch.setattr(cost, "SECONDS_PER_CALL", 1e-6)
    monkeypatch.setattr("mcae_jax.training.benchmark.time.sleep", lambda seconds: None)


def test_a_users_own_network_is_timed_and_left_as_it_was():
    params = random_layers(6, 2), random_layers(2, 32, 6)
    rows = {"x": np.ones((20, 6), np.float32)}
    results = benchmark_curvature(
        lambda params, row: mlp(params[0])(row["x"]),
        lambda params, z: {"x": mlp(params[1])(z)},
        params,
        rows,
        points=[2, 50],
        paper=False,
        rounds=1,
    )
    assert results[["step", "points"]].to_numpy().tolist() == [
        ["plain", 0],
        ["fast", 2],
        ["fast", 20],
        ["encoder's frame", 20],
    ]
    assert (np.diff(results["gflop"][:3]) > 0).all()
    np.testing.assert_allclose(results["plain_steps"], results["ms"] / results["ms"][0])
    assert jnp.array_equal(params[0][0][0], random_layers(6, 2)[0][0])


def test_the_command_writes_its_table_and_picture(tmp_path, monkeypatch):
    monkeypatch.setattr(command, "PAPER_SIZES", (6, 4))
    monkeypatch.setattr(command, "find_spec", lambda name: None)
    result = mcae("benchmark", "--out", tmp_path, "--latent-dim=1", "--points=100", "--rounds=1")
    rows, steps = read_csv(tmp_path / "results.csv"), ["plain", "fast", "encoder's frame"]
    assert [row["step"] for row in rows] == [*steps, "Eq. 7, JAX", *steps]
    assert [row["activation"] for row in rows] == 4 * ["elu"] + 3 * ["relu"]
    assert all(float(row["ms"]) > 0 and row["latent_dim"] == "1" for row in rows)
    assert result.stdout.startswith(rows[0]["device"] + "\nPyTorch is not installed")
    assert (tmp_path / "results.png").read_bytes().startswith(b"\x89PNG")
    assert_refused(mcae("benchmark", "--out", tmp_path), "holds another run")


def test_mistakes_are_refused_before_anything_is_written(tmp_path):
    (tmp_path / "results.csv").write_text("mine")
    assert_refused(mcae("benchmark", "--out", tmp_path), "not empty")
    for flag in "--latent-dim=1025", "--activation=step", "--points=0", "--rounds=0":
        name = flag[2:].partition("=")[0].replace("-", "_")
        assert_refused(mcae("benchmark", "--out", tmp_path / "new", flag), name)
    assert contents(tmp_path) == {tmp_path / "results.csv": b"mine"}
