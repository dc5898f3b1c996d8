"""Paths as users type them."""

import os
import re
import warnings
from pathlib import Path

from mcae_jax.core.errors import InputError

# Path drops the second slash of gs://.
URL = re.compile(r"(gc?s|s3[an]?|az|abfss?|wasbs?|oss|r2|hdfs|hf|https?|s?ftp|file):/", re.I)


def user_path(text: str) -> Path:
    """Unlike `Path.expanduser`, it leaves a ~name that is no user's as it is."""
    return Path(os.path.expanduser(text))  # noqa: PTH111


def local_folder(folder: str | os.PathLike[str]) -> Path:
    """Refuses a URL, since locks, logs and atomic renames need a file system."""
    path = Path(folder)
    if URL.match(path.as_posix()):
        url = path.as_posix().replace(":/", "://", 1)
        if not path.is_dir():
            raise InputError(
                f"{url} is a URL, but runs and models need a folder; mount the storage, "
                "or use a local folder and copy it"
            )
        warnings.warn(f"{url} is the local folder {path.resolve()}", RuntimeWarning, stacklevel=1)
    return path
