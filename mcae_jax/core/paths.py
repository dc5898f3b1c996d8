"""Paths as users type them."""

import os
from pathlib import Path


def user_path(text: str) -> Path:
    """Unlike `Path.expanduser`, it leaves a ~name that is no user's as it is."""
    return Path(os.path.expanduser(text))  # noqa: PTH111
