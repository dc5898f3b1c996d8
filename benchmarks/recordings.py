"""`MCAE(temporal=True)` beside a Butterworth filter and a Kalman smoother, both tuned on the truth.

python -m benchmarks.recordings poses others --clips SALSA.npz MARTIAL.npz
python -m benchmarks.recordings hour --clips SALSA.npz
"""

import argparse
import resource
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from sklearn.datasets import load_sample_image

from benchmarks.noise_kinds import covered
from benchmarks.recording_peers import GATES, RELATIVE_GATES, butterworth, gated, kalman
from mcae_jax import MCAE
from mcae_jax.display import markdown_table

RATE, THROW, WRONG, KICK, NEAR = 120, 300, 150, 1000, 100  # In Hz, then mm.
PARENTS = np.array([-1, 0, 1, 2, 1, 4, 5, 6, 7, 1, 9, 10, 11, 12, -1, 14, 15, 16, -1, 18, 19, 20])
TOES = [17, 21]
HOUR = 360_000

Clips = list[np.ndarray]


def tracked(
    clip: np.ndarray, jitter: float, throw: float, random: np.random.Generator
) -> np.ndarray:
    """A tenth of the points are lost for 5 to 45 frames, and one in 100 is thrown for 1 to 3."""
    given, points = clip + random.normal(0, jitter, clip.shape), clip[..., 0].size

    def runs(share: float, shortest: int, longest: int) -> Iterator[tuple[slice, int]]:
        for _ in range(round(2 * share * points / (shortest + longest))):
            first, point = random.integers(clip.shape[:2])
            yield slice(first, first + random.integers(shortest, longest + 1)), point

    for run in runs(0.01, 1, 3):
        direction = random.normal(size=clip.shape[2])
        given[run] += throw / np.linalg.norm(direction) * direction
    for run in runs(0.1, 5, 45):
        given[run] = np.nan
    return given


def errors(results: Clips, given: Clips, true: Clips, rate: float) -> np.ndarray:
    """Of seen cells, hidden cells, velocities between seen cells and, in poses, bone lengths."""
    wrong = [result - clip for result, clip in zip(results, true, strict=True)]
    cells, hidden = np.concatenate(wrong), np.isnan(np.concatenate(given))
    speeds, steps = (np.concatenate([np.diff(c, axis=0) for c in part]) for part in (wrong, given))
    parts = [cells[~hidden], cells[hidden], rate * speeds[~np.isnan(steps)]]
    if true[0].shape[1:] == (len(PARENTS), 3):
        parts.append(_bones(np.concatenate(results)) - _bones(np.concatenate(true)))
    return np.array([np.sqrt(np.mean(part**2)) for part in parts])


def compare(
    name: str, given: Clips, true: Clips, rate: float, jitter: float, models: dict[str, MCAE]
) -> Iterator[list[str]]:
    """A peer gets each error at the setting that is best for it."""
    scores, notes = {}, {}
    gates = [*(jitter * factor for factor in RELATIVE_GATES), *GATES]
    for peer in butterworth, kalman:
        settings = (zip(*(peer(gated(c, gate)) for c in given), strict=True) for gate in gates)
        found = [errors(list(results), given, true, rate) for each in settings for results in each]
        scores[peer.__name__.title()] = np.min(found, axis=0)
    rows, groups = _stacked(given)
    for method, model in models.items():
        result = model.denoise(rows, groups=groups, keep_jumps=False)
        scores[method] = errors(
            np.split(result, np.cumsum(np.bincount(groups))[:-1]), given, true, rate
        )
        notes[method] = _faults(result, rows, np.concatenate(true), jitter)
        if method == "In time":
            wrong = result - np.concatenate(true)
            spread = model.standard_error(rows, groups=groups, keep_jumps=False)
            print(name, "coverage", *covered(wrong, spread, np.isnan(rows)))
    for method, values in scores.items():
        figures = [f"{value:.3g}" for value in values] + [""] * (4 - len(values))
        print(*(line := [name, method, *figures, *notes.get(method, ["", ""])]), flush=True)
        yield line


def poses(files: argparse.Namespace) -> Iterator[list[str]]:
    """Each set is cleaned by its own model, and by the model of the set before it."""
    for rate in files.rates:
        for jitter in files.jitters:
            random = np.random.default_rng(files.seed)
            sets = [_load(path, rate) for path in files.clips]
            given = [[tracked(clip, jitter, THROW, random) for clip in clips] for clips in sets]
            fitted = [_fit(clips, True) for clips in given]
            for index, path in enumerate(files.clips):
                models = {"In time": fitted[index], "Saved, of another set": fitted[index - 1]}
                if (rate, jitter) == (30, 20):
                    models["Row by row"] = _fit(given[index], False)
                name = f"{path.stem.split('-')[-1]}, {rate} Hz, {jitter:g} mm"
                yield from compare(name, given[index], sets[index], rate, jitter, models)


def others(files: argparse.Namespace) -> Iterator[list[str]]:
    random = np.random.default_rng(files.seed)
    moments, channels = np.linspace(0, 1, 1500)[:, None], np.linspace(0, 1, 120)
    drifting = 0.3 + 0.1 * np.sin(40 * moments**2)
    spectra = 100 * np.exp(-2 * moments - ((channels - drifting) / 0.04) ** 2)
    spectra += (
        60 * moments * (1 + 0.3 * np.sin(90 * moments)) / (1 + ((channels - 0.7) / 0.03) ** 2)
    )
    lines = load_sample_image("china.jpg").mean(axis=2).T[:, 150:250]
    wrist = [clip[:, 7:8] for clip in _load(files.clips[0], 30)]
    for name, true, jitter in (
        ("spectra in time", [spectra[..., None]], 4),
        ("spectra in time", [spectra[..., None]], 0.2),
        ("spectra, every tenth", [spectra[::10, :, None]], 4),
        ("lines of a photograph", [lines[..., None]], 20),
        ("lines of a photograph", [lines[..., None]], 2),
        ("one wrist", wrist, 20),
    ):
        given = [tracked(clip, jitter, 15 * jitter, random) for clip in true]
        models = {"In time": _fit(given, True), "Row by row": _fit(given, False)}
        yield from compare(f"{name}, noise {jitter:g}", given, true, 1, jitter, models)


def hour(files: argparse.Namespace) -> None:
    """One unbroken clip: the clips there and back again, each starting where the last ended."""
    random, clips = np.random.default_rng(files.seed), _load(files.clips[0], RATE)
    loop = np.concatenate([clips[0], clips[0][::-1]])
    rows = np.empty((HOUR, *loop.shape[1:]))
    for start in range(0, HOUR, len(loop)):
        rows[start : start + len(loop)] = tracked(loop, 20, THROW, random)[: HOUR - start]
    for frames in HOUR // 4, HOUR:
        begun = time.perf_counter()
        model = MCAE(None, temporal=True, random_state=0, verbose=False).fit(rows[:frames])
        fitted = time.perf_counter()
        model.denoise(rows[:frames])
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        times = f"fit {fitted - begun:.0f} s, denoise {time.perf_counter() - fitted:.0f} s"
        print(f"{frames:,} frames: {times}, peak {peak:.2f} GB")


def _load(path: Path, rate: int) -> Clips:
    return [clip[:: RATE // rate].astype(float) for clip in np.load(path).values()]


def _stacked(clips: Clips) -> tuple[np.ndarray, np.ndarray]:
    return np.concatenate(clips), np.repeat(np.arange(len(clips)), list(map(len, clips)))


def _fit(clips: Clips, temporal: bool) -> MCAE:
    rows, groups = _stacked(clips)
    model = MCAE(None, temporal=temporal, random_state=0, verbose=False)
    return model.fit(rows, groups=groups if len(clips) > 1 else None)


def _bones(poses: np.ndarray) -> np.ndarray:
    return np.linalg.norm(poses - poses[:, PARENTS], axis=2)[:, PARENTS >= 0]


def _faults(result: np.ndarray, given: np.ndarray, true: np.ndarray, jitter: float) -> list[str]:
    """In poses: the well seen joints in 10,000 that end far off, and the high toes that stay."""
    if true.shape[1:] != (len(PARENTS), 3):
        return ["", ""]
    before, after = (np.linalg.norm(part - true, axis=2) for part in (given, result))
    good = before < min(4 * jitter, WRONG)
    high = (good & (true[..., 1] > KICK))[:, TOES]
    kept = np.abs(result - true)[:, TOES, 1][high] < NEAR
    return [f"{1e4 * np.mean(after[good] > WRONG):.1f}", f"{kept.sum()} of {len(kept)}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=["poses", "others", "hour"])
    parser.add_argument("--clips", nargs="+", type=Path, required=True, help="at 120 Hz, in mm")
    parser.add_argument("--rates", nargs="+", type=int, default=[30, 120])
    parser.add_argument("--jitters", nargs="+", type=float, default=[5, 20, 50])
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    header = ["Case", "Method", "Seen", "Hidden", "Velocity", "Bones", "Spoilt", "Kicks"]
    for part in options.parts:
        if part == "hour":
            hour(options)
        else:
            lines = list(poses(options) if part == "poses" else others(options))
            print(f"\n{markdown_table(header, lines)}\n")


if __name__ == "__main__":
    main()
