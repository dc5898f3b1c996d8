"""Whether `MCAE()` ever makes data worse, and whether its verdict is true.

python -m benchmarks.harm design aside kinds --mnist F --fashion F --salsa F --martial F --cifar F
python -m benchmarks.harm kicks --recordings F
"""

import argparse
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.denoising_cases import add_file_options
from benchmarks.harm_cases import ASIDE, DESIGN, IMAGES, KINDS, Case, source_rows, spoilt
from mcae_jax import MCAE
from mcae_jax.display import markdown_table

JITTER, KICK, NEAR, JUMP = 20, 1000, 100, 15  # In mm, and the last in deviations.
TOE_HEIGHTS = [17 * 3 + 1, 21 * 3 + 1]


def measure(cases: list[Case], files: argparse.Namespace) -> Iterator[list[str]]:
    """Errors are root mean square over the seen cells, and moves are in the column's spread."""
    before = None
    for case in cases:
        random, rows = np.random.default_rng(files.seed), source_rows(case.source, files)
        true, given = spoilt(rows[: case.rows], case.source, case.noise, case.change, random)
        if before != (before := case._replace(applied=None)):
            bounds = (0, 1) if case.source in IMAGES and case not in KINDS else None
            model = MCAE(None, bounds=bounds, max_steps=files.max_steps, random_state=0)
            model.set_params(verbose=False).fit(given)
        fitted = model
        if case.applied:
            others = source_rows(case.applied[0], files)[case.rows :][:600]
            true, given = spoilt(others, *case.applied, "", random)
            fitted = model.assess(given)
        seen, result = ~np.isnan(given), fitted.denoise(given, noise="fitted")
        spread, account = np.nanstd(given, axis=0).clip(1e-12), fitted.report()
        moved = np.max(np.sqrt(np.nanmean((result - given) ** 2, axis=0)) / spread)
        noise = np.sqrt(np.nanmean((given - true) ** 2, axis=0))
        # In each column's own noise, or where there is none, in the usual noise.
        unit = np.where(noise > 0, noise, np.median(noise))
        errors = (
            (np.sum(((x - true) / unit)[seen] ** 2) for x in (result, given))
            if noise.any()
            else None
        )
        left = f"{(next(errors) / next(errors)) ** 0.5:.2f}" if errors else ""
        stated = "{:.2f} to {:.2f}".format(*account.share_left) if account.share_left else ""
        line = [str(case), left, account.outcome, stated, f"{moved:.2f}"]
        print(*line, sep=" | ", flush=True)
        yield line


def kicks(files: argparse.Namespace) -> Iterator[list[str]]:
    """Four clips at 30 Hz with jitter, and the same with one jump in every tenth frame."""
    clips = list(np.load(files.recordings).values())
    random = np.random.default_rng(files.seed)
    for name, chosen in ("first", clips[:4]), ("last", clips[-4:]):
        true = np.concatenate([clip[::4].reshape(-1, 66) for clip in chosen]).astype(float)
        given = true + random.normal(0, JITTER, true.shape)
        frames = np.arange(0, len(true), 10)
        jumps = frames, random.integers(66, size=len(frames))
        given[jumps] += JUMP * JITTER * random.choice([-1, 1], len(frames))
        model = MCAE(None, max_steps=files.max_steps, random_state=0, verbose=False).fit(given)
        errors = np.abs(model.denoise(given, keep_jumps=False) - true)
        high = errors[:, TOE_HEIGHTS][true[:, TOE_HEIGHTS] > KICK]
        kept, removed = np.sum(high < NEAR), np.mean(errors[jumps] < NEAR)
        yield [f"the {name} four", f"{kept} of {len(high)}", f"{removed:.0%}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=["design", "aside", "kinds", "kicks"])
    parser.add_argument("--only", default="", help="a pattern that the cases' names must hold")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--max-steps", type=int)
    parser.add_argument("--cifar", type=Path, help="an .npz file of images")
    parser.add_argument("--recordings", type=Path, help="an .npz file of clips at 120 Hz, in mm")
    add_file_options(parser)
    options = parser.parse_args()
    for part in options.parts:
        if part == "kicks":
            header, lines = ["Clips", "Kicks kept", "Jumps removed"], kicks(options)
        else:
            cases = [
                c
                for c in {"design": DESIGN, "aside": ASIDE, "kinds": KINDS}[part]
                if re.search(options.only, str(c))
            ]
            header = ["Case", "Error left", "Verdict", "Stated", "Largest move"]
            lines = measure(cases, options)
        print(f"\n{markdown_table(header, list(lines))}\n")


if __name__ == "__main__":
    main()
