"""What is known of a fit beyond its model."""

from dataclasses import dataclass
from typing import Literal

from mcae_jax.denoiser.inference.verdict import Outcome
from mcae_jax.denoiser.models.blend import Structure

Check = Literal["repeat", "halves"]


@dataclass(frozen=True, kw_only=True)
class Statistics:
    """All is of the fitted rows, or after `MCAE.assess` of others.

    Attributes:
        outcome, share_left: the `Verdict`.
        gain: over PCA of `pca_rank` on held-out rows, in dB, and its standard error.
        check: the second measurement that the verdict was checked against, if any.
        jumps, replaced: the cells that were found to be jumps, and those of them that are replaced.
        records: the columns of exact numbers that are left alone.
        fractional: those of them in which a gap is not filled with a whole number.
        shown: the two ratios of `NoiseRatios`. Other rows have this noise if they show as much.
    """

    structure: Structure
    pca_rank: int
    outcome: Outcome = "cannot tell"
    share_left: tuple[float, float] | None = None
    gain: tuple[float, float] | None = None
    check: Check | None = None
    gaps: int = 0
    jumps: int = 0
    replaced: int = 0
    records: tuple[int, ...] = ()
    fractional: tuple[int, ...] = ()
    shown: tuple[float, ...] = ()
