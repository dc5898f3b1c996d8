"""The papers' data sets, as small files in their makers' formats."""

import gzip
import struct

import numpy as np
import pytest
from scipy import ndimage
from scipy.io import savemat
from scipy.spatial import Delaunay
from scipy.spatial.transform import Rotation

from mcae_jax.commands.data.sources import read_folder
from mcae_jax.commands.data.splits import add_noise, load_splits
from mcae_jax.commands.data.variants import draw_shapes, vary_digits
from mcae_jax.errors import InputError
from mcae_jax.files.registry import open_arrays
from mcae_jax.settings import DataSettings

RNG = np.random.default_rng(0)
COLOUR, LABELS = RNG.integers(0, 256, (6, 32, 32, 3), np.uint8), np.uint8([3, 0, 9, 1, 0, 4])
GREY = COLOUR[:, :28, :28, 0]
# Already aligned: key point 2 is the origin, 1 is below it and 13 lies towards y.
POSE = np.vstack([[0, 0, -0.3], [0, 0, 0], RNG.normal(size=(23, 3))])
POSE[12] = 0, 0.1, -0.35


def write_mnist(folder):
    for part, rows in ("train", slice(4)), ("t10k", slice(4, 6)):
        for name, array in ("images-idx3", GREY[rows]), ("labels-idx1", LABELS[rows]):
            whole = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape)
            (folder / f"{part}-{name.replace('-', '.')}-ubyte").write_bytes(whole + array.tobytes())
            (folder / f"{part}-{name}-ubyte.gz").write_bytes(gzip.compress(whole + array.tobytes()))
    return GREY


def write_cifar(folder):
    for name, rows in ("data_batch_1", [0, 1]), ("data_batch_2", [2, 3]), ("test_batch", [4, 5]):
        planes = (
            bytes([LABELS[row]]) + b"".join(COLOUR[row, ..., c].tobytes() for c in range(3))
            for row in rows
        )
        (folder / f"{name}.bin").write_bytes(b"".join(planes))
    return COLOUR


def write_svhn(folder):
    labels = np.where(LABELS, LABELS, 10)[:, None]
    for part, rows in ("train", slice(4)), ("test", slice(4, 6)):
        arrays = {"X": np.stack(list(COLOUR[rows]), axis=-1), "y": labels[rows]}
        savemat(folder / f"{part}_32x32.mat", arrays)
    return COLOUR


def write_amat(path, rows):
    table = np.column_stack([GREY[rows].reshape(-1, 784) / 255, LABELS[rows]])
    path.write_text("".join("".join(f"   {x:.7e}" for x in line) + "\r\n" for line in table))


def skeleton_text(frames):
    lines = [len(frames)]
    for bodies in frames:
        lines.append(len(bodies))
        for name, pose in bodies.items():
            lines += [f"{name} 0 1 1 1 1 0 0.02 0.05 2", 25]
            lines += [
                f"{x} {y} {z} 277.4 191.8 1036.2 519.1 -0.2 0.05 0.9 -0.1 2" for x, y, z in pose
            ]
    return "".join(f"{line}\r\n" for line in lines).encode()


def placed(seed):
    return Rotation.random(random_state=seed).apply(POSE) + np.array([seed, 1, 3])


@pytest.mark.parametrize("write", [write_mnist, write_cifar, write_svhn])
def test_a_folder_gives_its_images_and_labels(tmp_path, write):
    images, arrays = write(tmp_path), read_folder(tmp_path, None)
    assert np.array_equal(arrays["train"], images[:4])
    assert np.array_equal(arrays["test"], images[4:])
    assert [*arrays["train_labels"], *arrays["test_labels"]] == list(LABELS)
    test = load_splits(DataSettings(source=str(tmp_path)), 0).test
    assert test.clean.max() == 1
    assert sorted(test.labels) == [0, 4]


def test_skeletons_are_the_moving_body_aligned(tmp_path):
    actor, ghost = 2**56 + 1, 2**56 + 2  # As floats they would be equal.
    still, lost = 2 * POSE + 1, np.where(np.arange(25)[:, None] == 5, 0, placed(1))
    frames = [{}, {ghost: still, actor: placed(1)}, {actor: placed(2), ghost: still}]
    frames += [{ghost: still, actor: POSE * np.nan}, {actor: lost, ghost: still}]
    (tmp_path / "S001C001P001R001A002.skeleton").write_bytes(skeleton_text(frames))
    (tmp_path / "S001C001P001R001A003.skeleton").write_bytes(skeleton_text([{actor: placed(3)}]))
    (tmp_path / "S001C001P001R002A002.skeleton").write_bytes(skeleton_text([{}]))
    np.testing.assert_allclose(read_folder(tmp_path, 2)["train"], [POSE] * 2, atol=1e-5)
    assert len(read_folder(tmp_path, None)["train"]) == 3
    with pytest.raises(InputError, match="action A007"):
        load_splits(DataSettings(source=str(tmp_path), action=7), 0)


def test_cut_files_are_refused(tmp_path):
    write_cifar(tmp_path), write_svhn(tmp_path), write_amat(tmp_path / "x.amat", slice(2))
    (tmp_path / "x.skeleton").write_bytes(skeleton_text([{1: placed(1)}] * 2))
    for name in "test_batch.bin", "test_32x32.mat", "x.amat", "x.skeleton":
        whole = (tmp_path / name).read_bytes()
        for share in 0, 0.01, 0.3, 0.7, 0.95:
            (tmp_path / name).write_bytes(whole[: int(share * len(whole))])
            with pytest.raises(InputError, match="cut off"):
                open_arrays(tmp_path / name)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"source": "{folder}"}, "data_batch_1.bin"),
        ({"source": "digits", "action": 1}, "folder of .skeleton files"),
        ({"source": "digits", "task": "mnist-rot"}, "28 x 28 digits"),
        ({"source": "digits", "task": "convex", "task_dir": "{folder}/typo"}, "not a folder"),
        ({"source": "sine", "noise": 0.1, "noise_kind": "shot"}, "negative values"),
    ],
)
def test_missing_or_wrong_data_is_never_replaced(tmp_path, settings, message):
    filled = {
        k: v.format(folder=tmp_path) if isinstance(v, str) else v for k, v in settings.items()
    }
    with pytest.raises(InputError, match=message):
        load_splits(DataSettings(**filled), 0)


def test_a_variants_own_files_are_used_where_they_exist(tmp_path):
    settings = DataSettings(source="unused", task="convex", task_dir=str(tmp_path))
    write_amat(tmp_path / "convex_train.amat", slice(4))
    with pytest.raises(InputError, match="only one of convex's two files"):
        load_splits(settings, 0)
    (tmp_path / "50k").mkdir()
    write_amat(tmp_path / "50k/convex_test.amat", slice(4, 6))
    test = load_splits(settings, 0).test
    np.testing.assert_allclose(test.clean[np.argsort(test.labels)], GREY[4:] / 255, atol=1e-6)


def test_generated_rectangles_are_labelled_by_their_shape():
    images, labels = draw_shapes("rectangles", 100, np.random.default_rng(0))
    height, width = images.any(axis=2).sum(axis=1), images.any(axis=1).sum(axis=1)
    assert np.array_equal(labels, height > width)
    assert np.abs(height - width).min() == 3
    assert np.array_equal(images.sum(axis=(1, 2)), 2 * (height + width) - 4)
    patched, _ = draw_shapes("rectangles-image", 20, np.random.default_rng(0))
    assert 0 <= patched.min() < patched.max() <= 1


def test_generated_regions_are_convex_when_labelled_so():
    pixels = np.argwhere(np.ones((28, 28)))
    for image, label in zip(*draw_shapes("convex", 60, np.random.default_rng(0)), strict=True):
        in_hull = Delaunay(np.argwhere(image)).find_simplex(pixels, tol=1e-9) >= 0
        assert (in_hull.sum() == image.sum()) == label


def test_generated_digits_keep_their_ink():
    digits, rng = np.zeros((200, 28, 28)), np.random.default_rng(0)
    digits[:, 4:8, 12:16] = 1
    turned = vary_digits("mnist-rot", digits, rng)
    centres = np.array([ndimage.center_of_mass(image) for image in turned]) - 13.5
    np.testing.assert_allclose(np.linalg.norm(centres, axis=1), 8, atol=0.2)
    assert np.abs(centres.mean(axis=0)).max() < 1.5
    for task, smooth in ("mnist-back-rand", False), ("mnist-back-image", True):
        images = vary_digits(task, digits, rng)
        assert (images[digits == 1] == 1).all()
        assert (np.corrcoef(images[:, 20].ravel(), images[:, 21].ravel())[0, 1] > 0.5) == smooth


@pytest.mark.parametrize(
    ("kind", "mean", "variance"),
    [("gaussian", 0, 0.15**2), ("shot", 0.15 * 0.4, 0.15**2 * 0.4), ("impulse", 0.15, 0.15 * 0.85)],
)
def test_noise_has_the_papers_moments(kind, mean, variance):
    noisy = add_noise(np.full(10**6, 0.4, np.float32), kind, 0.15, np.random.default_rng(0))
    assert noisy.dtype == np.float32
    np.testing.assert_allclose(
        [noisy.mean() - 0.4, noisy.var()], [mean, variance], 0.01, 1e-4 + 3e-4 * (not mean)
    )
