import gzip
import struct
import sys

import numpy as np
import pytest

from mcae_jax.commands.data.splits import load_splits
from mcae_jax.errors import InputError
from mcae_jax.files.registry import open_arrays
from mcae_jax.settings import DataSettings

IMAGES = np.random.default_rng(0).integers(0, 256, (20, 3, 4), np.uint8)
IDX = b"\0\0\x08\x03" + struct.pack(">3I", *IMAGES.shape) + IMAGES.tobytes()
WRITERS = {
    "images-idx3-ubyte": lambda file: file.write(IDX),
    "images-idx3-ubyte.gz": lambda file: file.write(gzip.compress(IDX)),
    "images.npy": lambda file: np.save(file, IMAGES),
    "IMAGES.NPY": lambda file: np.save(file, np.asfortranarray(IMAGES)),
    "images.npz": lambda file: np.savez_compressed(file, IMAGES),
}


def load(source, seed=0, **settings):
    return load_splits(DataSettings(source=str(source), **settings), seed)


def write(folder, name):
    with (folder / name).open("wb") as file:
        WRITERS[name](file)
    return folder / name


def as_set(*parts):
    return sorted(row.tobytes() for part in parts for row in np.float32(part))


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_each_row_once(tmp_path, name):
    splits = load(write(tmp_path, name))
    assert [len(part.clean) for part in splits] == [16, 2, 2]
    assert as_set(*(part.clean for part in splits)) == as_set(np.float32(IMAGES) / 255)


@pytest.mark.parametrize("name", WRITERS)
def test_a_file_cut_anywhere_is_refused(tmp_path, name):
    path = write(tmp_path, name)
    whole = path.read_bytes()
    for length in range(len(whole)):
        path.write_bytes(whole[:length])
        with pytest.raises(InputError, match="cut off"):
            open_arrays(path)


def test_idx_floats_are_big_endian(tmp_path):
    (tmp_path / "f").write_bytes(b"\0\0\x0d\x02" + struct.pack(">2I2f", 1, 2, 0.5, -3))
    assert open_arrays(tmp_path / "f")["train"].tolist() == [[0.5, -3]]


@pytest.mark.parametrize(
    ("arrays", "settings", "message"),
    [
        ({"x": np.ones(9)}, {}, r"shape \(9,\)"),
        ({"x": np.array([[1, 2], [3, np.nan]])}, {}, r"NaN at index \[1, 1\]"),
        ({"x": np.array([[1, 1e60]])}, {}, "not finite in float32"),
        ({"x": np.array([["a"]])}, {}, "not real numbers"),
        ({"x": np.array([[None]])}, {}, "Python objects"),
        ({"a": IMAGES, "b": IMAGES}, {}, "set data.array"),
        ({"train": IMAGES}, {"array": "images"}, "set data.array"),
        ({"train": IMAGES, "test": IMAGES[:, :2]}, {}, r"shape \(2, 4\)"),
        ({"x": IMAGES}, {"train_rows": 20}, "has 20 rows, too few"),
        ({"train": IMAGES, "test": IMAGES[:9]}, {"test_rows": 10}, "there are 9"),
        ({"train": IMAGES, "test": IMAGES[:9] * 1.0}, {}, "save both alike"),
        ({"x": IMAGES}, {"test_array": "x"}, "the training data again"),
    ],
)
def test_bad_data_names_the_cause(tmp_path, arrays, settings, message):
    np.savez(tmp_path / "data.npz", **arrays)
    with pytest.raises(InputError, match=message):
        load(tmp_path / "data.npz", **settings)


def test_a_sources_own_test_rows_stay_apart(tmp_path):
    np.savez(tmp_path / "data.npz", train=np.zeros((10, 2)), test=np.ones((5, 2)))
    np.save(tmp_path / "other.npy", np.full((3, 2), 2))
    assert load(tmp_path / "data.npz").test.clean.tolist() == [[1, 1]] * 5
    splits = load(tmp_path / "data.npz", test_source=str(tmp_path / "other.npy"))
    assert splits.test.clean.tolist() == [[2, 2]] * 3
    assert not splits.train.clean.any()


def test_labels_follow_their_rows(tmp_path):
    rows = np.arange(30.0)[:, None]
    np.savez(tmp_path / "x.npz", train=rows[:20], train_labels=rows[:20], test=rows[20:])
    np.save(tmp_path / "y.npy", rows[20:, 0])
    for part in load(tmp_path / "x.npz", test_labels=str(tmp_path / "y.npy")):
        assert np.array_equal(part.labels, part.clean[:, 0])
    with pytest.raises(InputError, match="one label for each of 20 rows"):
        load(tmp_path / "x.npz", labels=str(tmp_path / "y.npy"))


def test_moons_are_two_half_circles_in_one_plane():
    train = load("moons").train
    rows, labels = train.clean, train.labels
    assert (rows.shape[1], np.linalg.matrix_rank(rows, tol=1e-3)) == (9, 2)
    np.testing.assert_allclose(np.linalg.norm(rows[labels == 0], axis=1), 1, rtol=1e-5)
    assert labels.mean() == pytest.approx(0.5, abs=0.06)


def test_noise_has_its_level_and_follows_the_seed():
    first, again, other = (load("digits", seed, noise=0.3).train for seed in (0, 0, 1))
    assert np.std(first.noisy - first.clean) == pytest.approx(0.3, rel=0.01)
    assert (first.clean.min(), first.clean.max()) == (0, 1)
    assert np.array_equal(first.noisy, again.noisy)
    assert not np.array_equal(first.noisy, other.noisy)


def test_curves_lie_where_they_should():
    t, height = load("sine").test.clean.T
    np.testing.assert_allclose(height, np.sin(t), atol=1e-6)
    np.testing.assert_allclose(t[[0, -1]], [-np.pi, np.pi], rtol=1e-6)
    np.testing.assert_allclose(np.linalg.norm(load("s_curve").test.clean, axis=1), 1, rtol=1e-6)


@pytest.mark.skipif(sys.version_info >= (3, 15), reason="TFDS lacks wheels")
def test_reads_a_data_set_that_tfds_prepared(tmp_path):
    import tensorflow_datasets as tfds

    class TinyImages(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version("1.0.0")
        code_path = pkg_dir_path = None

        def _info(self):
            image = tfds.features.Tensor(shape=(3, 4), dtype=np.uint8)
            words = tfds.features.Tensor(shape=(None,), dtype=np.int64)
            features = tfds.features.FeaturesDict({"image": image, "words": words, "label": words})
            return tfds.core.DatasetInfo(builder=self, features=features)

        def _split_generators(self, dl_manager):
            parts = {"train": IMAGES[:15], "test": IMAGES[15:]}
            return {name: self._generate_examples(part) for name, part in parts.items()}

        def _generate_examples(self, images):
            for index, image in enumerate(images):
                words = np.arange(index + 1)
                yield index, {"image": image, "words": words, "label": words}

    with pytest.raises(InputError, match="tfds build tiny_images"):
        load("tfds:tiny_images", tfds_dir=str(tmp_path))
    offline = tfds.download.DownloadConfig(try_download_gcs=False)
    with tfds.core.utils.temporary_assignment(tfds.core.utils.gcs_utils, "_is_gcs_disabled", True):
        TinyImages(data_dir=tmp_path, file_format="array_record").download_and_prepare(
            download_config=offline
        )
    train, validation, test = load("tfds:tiny_images", tfds_dir=str(tmp_path))
    assert as_set(train.clean, validation.clean) == as_set(np.float32(IMAGES[:15]) / 255)
    assert as_set(test.clean) == as_set(np.float32(IMAGES[15:]) / 255)
    with pytest.raises(InputError, match="no feature 'pixels'"):
        load("tfds:tiny_images", tfds_dir=str(tmp_path), array="pixels")
