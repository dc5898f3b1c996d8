"""The version of everything that is saved to disk."""

from mcae_jax.core.errors import InputError

FORMAT = 4


def check_format(version: int, source: object) -> None:
    if version > FORMAT:
        raise InputError(
            f"{source} has format {version}, newer than this release's {FORMAT}; upgrade mcae-jax"
        )
