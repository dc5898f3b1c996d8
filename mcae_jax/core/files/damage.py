"""What a reader raises for a file that is cut off or damaged."""

import gzip
import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from tokenize import TokenError

DAMAGE = (
    ValueError,
    EOFError,
    OverflowError,
    SyntaxError,
    TokenError,
    struct.error,
    zlib.error,
    gzip.BadGzipFile,
    zipfile.BadZipFile,
)


def check_length(promised: int, held: int) -> None:
    if held != promised:
        follow = "more" if held > promised else f"{held:,}"
        raise ValueError(f"its header promises {promised:,} bytes and {follow} follow")


@contextmanager
def as_damage(*kinds: type[Exception]) -> Iterator[None]:
    """For a call to a library that reports damage with errors which elsewhere mean a bug."""
    try:
        yield
    except kinds as error:
        if isinstance(error, OSError) and error.errno:  # Such as a file that may not be read.
            raise
        raise ValueError(error) from error
