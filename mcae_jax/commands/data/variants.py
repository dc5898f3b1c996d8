"""The seven tasks of Larochelle et al. (2007), generated from their published descriptions."""

import math
from collections.abc import Callable
from functools import cache
from pathlib import Path

import numpy as np
from scipy import ndimage
from scipy.spatial import ConvexHull, QhullError
from sklearn.datasets import load_sample_images

from mcae_jax.errors import InputError
from mcae_jax.files.formats.amat import AMAT_SIDE as SIDE
from mcae_jax.settings import Task
from mcae_jax.storage.atomic import user_path

Rng = np.random.Generator

FILE_STEMS = {
    "mnist-rot": "mnist_all_rotation_normalized_float",
    "mnist-back-rand": "mnist_background_random",
    "mnist-back-image": "mnist_background_images",
    "mnist-rot-back-image": "mnist_all_background_images_rotation_normalized",
    "rectangles": "rectangles",
    "rectangles-image": "rectangles_im",
    "convex": "convex",
}
PIXELS = np.argwhere(np.ones((SIDE, SIDE)))
LEAST_PATCH_DEVIATION = 0.1


def original_files(task: Task, folder: str | None) -> tuple[Path, Path] | None:
    """The task's training and test files, anywhere under `folder`, or None if neither is there."""
    if folder is None:
        return None
    root, stem = user_path(folder), FILE_STEMS[task]
    if not root.is_dir():
        raise InputError(f"data.task_dir: {folder} is not a folder")
    found = {path.name.lower(): path for path in root.rglob("*.[aA][mM][aA][tT]")}
    train = found.get(f"{stem}_train.amat") or found.get(f"{stem}_train_valid.amat")
    test = found.get(f"{stem}_test.amat")
    if train and test:
        return train, test
    if train or test:
        raise InputError(f"{folder} holds only one of {task}'s two files, {train or test}")
    return None


def vary_digits(task: Task, digits: np.ndarray, rng: Rng) -> np.ndarray:
    """Digits in [0, 1], turned by any angle, laid over noise or a photograph, or both."""
    if math.prod(digits.shape[1:]) != SIDE**2:
        raise InputError(f"{task} is made from {SIDE} x {SIDE} digits, not {digits.shape[1:]}")
    images = digits.reshape(-1, SIDE, SIDE)
    if "rot" in task:
        turned = [ndimage.rotate(x, rng.uniform(0, 360), reshape=False, order=1) for x in images]
        images = np.reshape(turned, images.shape)
    if task.endswith("back-rand"):
        return np.maximum(images, rng.random(images.shape))
    if task.endswith("back-image"):
        return np.maximum(images, np.reshape([_patch(rng) for _ in images], images.shape))
    return images


def draw_shapes(task: Task, count: int, rng: Rng) -> tuple[np.ndarray, np.ndarray]:
    labels = rng.integers(2, size=count)
    images = [SHAPES[task](bool(label), rng) for label in labels]
    return np.array(images, np.float32).reshape(count, SIDE, SIDE), labels


@cache
def _photographs() -> list[np.ndarray]:
    return [image.mean(axis=2) / 255 for image in load_sample_images().images]


def _patch(rng: Rng) -> np.ndarray:
    while True:
        photograph = _photographs()[rng.integers(len(_photographs()))]
        top, left = rng.integers(np.subtract(photograph.shape, SIDE))
        patch = photograph[top : top + SIDE, left : left + SIDE]
        if patch.std() >= LEAST_PATCH_DEVIATION:
            return patch


def _box(tall: bool, shortest: int, difference: int, rng: Rng) -> np.ndarray:
    short = long = 0
    while long - short < difference:
        short, long = np.sort(rng.integers(shortest, SIDE + 1, 2))
    size = np.array((long, short) if tall else (short, long))
    corner = rng.integers(SIDE - size + 1)
    return ((corner <= PIXELS) & (corner + size > PIXELS)).all(axis=1).reshape(SIDE, SIDE)


def _outline(tall: bool, rng: Rng) -> np.ndarray:
    box = _box(tall, 3, 3, rng)
    return box & ~ndimage.binary_erosion(box)


def _patched_box(tall: bool, rng: Rng) -> np.ndarray:
    return np.where(_box(tall, 10, 5, rng), _patch(rng), _patch(rng))


def _half_planes(stop_chance: float, least_pixels: int, rng: Rng) -> np.ndarray:
    """The intersection of a geometric number of random half-planes.

    One that leaves too few pixels is drawn again. Starting afresh would favour large regions,
    and give the class away by its area.
    """
    inside, cuts = PIXELS, rng.geometric(stop_chance)
    while cuts:
        kept = inside[(inside - rng.uniform(0, SIDE - 1, 2)) @ rng.normal(size=2) > 0]
        if len(kept) >= least_pixels:
            inside, cuts = kept, cuts - 1
    image = np.zeros((SIDE, SIDE), bool)
    image[*inside.T] = True
    return image


def _region(convex: bool, rng: Rng) -> np.ndarray:
    if convex:
        return _half_planes(0.195, 19, rng)
    while True:
        union = np.any([_half_planes(0.07, 10, rng) for _ in range(rng.integers(2, 5))], axis=0)
        try:
            sides = ConvexHull(np.argwhere(union)).equations
        except QhullError:  # The pixels lie on one line.
            continue
        if (PIXELS @ sides[:, :2].T + sides[:, 2] < 1e-9).all(axis=1).sum() > union.sum():
            return union


SHAPES: dict[str, Callable[[bool, Rng], np.ndarray]] = {
    "rectangles": _outline,
    "rectangles-image": _patched_box,
    "convex": _region,
}
