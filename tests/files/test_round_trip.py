"""In every format, all but the cleaned cells survive, as an independent reader sees it."""

from pathlib import Path

import numpy as np
import pytest
from round_trip_arrays import ARRAYS
from round_trip_tables import TABLES

from mcae_jax.files.document import ReadOptions
from mcae_jax.files.registry import FOLDER, FORMATS, IDX, format_of, open_document

CASES = TABLES | ARRAYS
SEEDS = range(3)


def assert_round_trip(path, out, read, seed):
    """Some cells are changed, some gaps filled, and the others handed back or left as NaN."""
    before, rest = read(path)
    original = path.is_file() and path.read_bytes()
    document = open_document(path, ReadOptions())
    np.testing.assert_allclose(document.values, before.astype(float), rtol=1e-12)

    random, gaps = np.random.default_rng(seed), np.isnan(document.values)
    changed = (random.random(gaps.shape) < 0.4) & ~(np.abs(document.values) > 2**53)
    # A marker's coordinates are filled together.
    changed[gaps] = np.broadcast_to(random.random(len(gaps)) < 0.5, gaps.T.shape).T[gaps]
    steps = random.choice([-2, -1, 1, 2], gaps.shape) * (1 if document.rounds else 0.75)
    steps = np.where(document.values > 250, -np.abs(steps), steps)  # So that bytes stay bytes.
    steps = np.where(document.values < 5, np.abs(steps), steps)
    values = np.where(changed, np.where(gaps, 50, document.values + steps), document.values)
    document.check_output(out)
    document.write(out, values, np.full(gaps[0].size, 1e-4))

    after, rest_after = read(out)
    assert rest_after == rest
    np.testing.assert_array_equal(after[~changed], before[~changed], strict=False)
    np.testing.assert_allclose(after[changed], values[changed], atol=1e-3, rtol=0)
    assert after.dtype.kind == before.dtype.kind  # Or the comparison would have been of floats.
    assert original == (path.is_file() and path.read_bytes())


@pytest.mark.parametrize("name", CASES)
def test_all_but_the_cleaned_cells_survive(name, tmp_path):
    make, read = CASES[name]
    for seed in SEEDS:
        (folder := tmp_path / str(seed)).mkdir()
        make(path := folder / name, seed)
        is_only_read = format_of(path) == IDX
        assert_round_trip(path, folder / f"clean_{path.name}{'.npy' * is_only_read}", read, seed)


def test_every_format_has_a_case():
    covered = {FOLDER if name.endswith("/") else format_of(Path(name)) for name in CASES}
    only_read = {"amat", "cifar", "skeletons"}  # They are written as IDX is.
    assert covered >= {FOLDER, *(each for each in FORMATS if each.module not in only_read)}
    assert not TABLES.keys() & ARRAYS.keys()
