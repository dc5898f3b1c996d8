"""NTU RGB+D `.skeleton` files, aligned as in the MCAE paper's A.4."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from mcae_jax.errors import InputError, check_text_size
from mcae_jax.files.arrays import ReadOnly

JOINTS = 25
SPINE_BASE, SPINE_MIDDLE, LEFT_HIP = 0, 1, 12  # The paper's key points 1, 2 and 13.
SHORTEST_BONE = 1e-4


def arrays(path: Path) -> dict[str, np.ndarray]:
    return {"train": read_skeletons([path], action=None)}


read = partial(ReadOnly, arrays)


def read_skeletons(paths: Sequence[Path], action: int | None) -> np.ndarray:
    """The aligned poses of each file's main actor, with shape (frames, 25, 3)."""
    chosen = [path for path in paths if action is None or _action_of(path) == action]
    if not chosen:
        raise InputError(f"{paths[0].parent} holds no .skeleton file of action A{action:03}")
    poses = np.concatenate([_aligned(_main_actor(path)) for path in chosen])
    if not len(poses):
        raise InputError(f"{chosen[0]} and the files read with it hold no tracked pose")
    return poses


def _action_of(path: Path) -> int | None:
    found = re.search(r"A(\d{3})", path.stem, re.IGNORECASE)
    return int(found[1]) if found else None


def _main_actor(path: Path) -> np.ndarray:
    """The body that moves most: the sensor also takes furniture for bodies."""
    check_text_size(path)
    try:
        bodies = [np.array(frames) for frames in _bodies(path).values()]
    except (ValueError, StopIteration) as error:
        raise InputError(
            f"{path} is cut off or damaged ({str(error) or 'it ends early'})"
        ) from None
    return max(
        bodies,
        key=lambda body: len(body) * body.var(axis=0).sum(),
        default=np.zeros((0, JOINTS, 3)),
    )


def _bodies(path: Path) -> dict[str, list[np.ndarray]]:
    """Each body's tracked frames. Ids stay text, since a float cannot tell them apart."""
    lines = filter(None, map(str.split, path.read_text(encoding="utf-8-sig").splitlines()))
    bodies = defaultdict(list)
    for _ in range(int(next(lines)[0])):
        for _ in range(int(next(lines)[0])):
            name, joints = next(lines)[0], int(next(lines)[0])
            if joints != JOINTS:
                raise ValueError(f"a body has {joints} joints, not {JOINTS}")
            pose = np.array([next(lines)[:3] for _ in range(JOINTS)], float).reshape(JOINTS, 3)
            if np.isfinite(pose).all() and pose.any(axis=1).all():
                bodies[name].append(pose)
    if next(lines, None):
        raise ValueError("it holds more frames than its first line says")
    return bodies


def _aligned(poses: np.ndarray) -> np.ndarray:
    """The spine's middle is the origin, the spine is z and the left hip lies towards y."""
    up, left = (poses[:, joint] - poses[:, SPINE_BASE] for joint in (SPINE_MIDDLE, LEFT_HIP))
    front = np.cross(left, up)
    frames = np.stack([front, np.cross(up, front), up], axis=2)
    defined = np.linalg.norm(front, axis=1) > SHORTEST_BONE**2
    poses, frames = poses[defined], frames[defined]
    frames /= np.linalg.norm(frames, axis=1, keepdims=True)
    return ((poses - poses[:, [SPINE_MIDDLE]]) @ frames).astype(np.float32)
