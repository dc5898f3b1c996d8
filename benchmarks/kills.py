"""Kills each `train` command twenty times, and compares the end with an unbroken run's.

python -m benchmarks.kills
"""

import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from mcae_jax.storage.checkpoints import read_checkpoint
from mcae_jax.storage.leaves import fingerprint

KILLS = 20
COMMANDS = {
    "mcae_jax": "digits compare=false train.epochs=600 train.checkpoint_every=200",
    "inae_jax": "digits model.hidden=[64,32] model.steps_per_round=2300",
}


def start(package: str, folder: Path) -> subprocess.Popen:
    command = [sys.executable, "-m", package, "train", *COMMANDS[package].split()]
    return subprocess.Popen([*command, f"--out={folder}"], stdout=subprocess.DEVNULL)


def reports(folder: Path) -> int:
    files = list(folder.glob("layer-*/metrics.jsonl")) or folder.glob("metrics.jsonl")
    return sum(file.read_bytes().count(b"\n") for file in files)


def saves_under_way(folder: Path) -> set[tuple[Path, int]]:
    """With their times, which tell a new one from what a kill has left."""
    try:
        drafts = (path for top in ("", "*/") for path in folder.glob(f"{top}checkpoints/*.*"))
        return {(path, path.stat().st_mtime_ns) for path in drafts}
    except FileNotFoundError:
        return set()


def kill_once(package: str, folder: Path, after_reports: int, chance: random.Random) -> bool:
    """Whether the kill cut a save short."""

    def wait_until(condition: Callable[[], object]) -> None:
        while process.poll() is None and not condition():
            time.sleep(0.003)

    left, process = saves_under_way(folder), start(package, folder)
    if chance.random() < 0.15:
        time.sleep(chance.uniform(0, 6))  # While it starts, resumes or compiles.
    else:
        wait_until(lambda: reports(folder) >= after_reports)
        if chance.random() < 0.5:
            wait_until(lambda: saves_under_way(folder) - left)
        time.sleep(chance.uniform(0, 0.03))
    if process.poll() is not None:
        raise RuntimeError(f"the run ended by itself, with status {process.returncode}")
    process.kill()
    process.wait()
    return bool(saves_under_way(folder) - left)


def ending(package: str, folder: Path) -> tuple[str, bytes]:
    if start(package, folder).wait():
        raise RuntimeError("the run failed")
    arrays = (leaf for item in read_checkpoint(folder).items.values() for leaf in item.values())
    return fingerprint(*arrays), (folder / "metrics.jsonl").read_bytes()


def main() -> None:
    chance = random.Random(0)
    for package in COMMANDS:
        with tempfile.TemporaryDirectory() as name:
            unbroken, broken = Path(name, "unbroken"), Path(name, "broken")
            expected = ending(package, unbroken)
            moments = sorted(chance.sample(range(int(0.8 * reports(unbroken))), KILLS))
            in_saves = sum(kill_once(package, broken, moment, chance) for moment in moments)
            if ending(package, broken) != expected:
                raise SystemExit(f"{package}: the killed run ended differently")
        print(f"{package}: the same end after {KILLS} kills, {in_saves} of them during a save")


if __name__ == "__main__":
    main()
