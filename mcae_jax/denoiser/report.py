"""A fitted model's verdict and choices in plain words."""

import math
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from mcae_jax.denoiser.cleaning import Changes
from mcae_jax.denoiser.fitted import Fitted
from mcae_jax.denoiser.inference.verdict import Outcome
from mcae_jax.display import listed

STRUCTURES = {
    "noise": "The rows look like pure noise around their mean.",
    "linear": "A linear model is all that the data supports.",
    "unsure": "A curved model may fit better than a linear one, but these rows are too few or too "
    "noisy to be sure.",
    "curved": "The data is curved: the model fits it better than a linear one can.",
    "clean": "The rows were taken as free of noise, so denoising moves a row to the nearest point "
    "of the manifold through them.",
}
PREMISE = (
    "This takes each {}'s independent scatter for noise: the part that the {} do not explain. If "
    "that scatter is real variation, denoising removes it too."
)
CHECKS = {"repeat": "the repeat", "halves": "a held-out half of the counts"}


@dataclass(frozen=True)
class Report:
    """The result of `MCAE.report`. As a string it is `MCAE.summary`.

    Attributes:
        outcome: "helps", "cannot tell" or "left unchanged".
        share_left: if it helps, the least and the most root mean square error, over the input's.
        gain: over PCA in dB, and its standard error, where that can be told.
        headline: the verdict as a sentence.
        reasons: what "helps" assumes, and which columns and cells are not smoothed, and why.
        noise: the kind and the level of the noise, in words.
        details: the summary's other sentences.
    """

    outcome: Outcome
    share_left: tuple[float, float] | None
    gain: tuple[float, float] | None
    headline: str
    reasons: list[str]
    noise: str
    details: list[str]

    def __str__(self) -> str:
        lines = self.headline, *self.reasons, f"Noise: {self.noise}.", *self.details
        return "\n".join(textwrap.fill(line, 88, break_on_hyphens=False) for line in lines)


def report(fitted: Fitted, names: Sequence[str] | None, changes: Changes | None) -> Report:
    facts = fitted.statistics
    if changes is None:
        changed = fitted.by_column(fitted.noise.smoothed)
        changed |= fitted.tracked & bool(facts.replaced and fitted.motion)
        changes = Changes(
            len(changed), int(np.sum(~changed)), facts.gaps, facts.jumps, facts.gaps, facts.replaced
        )
    headline, alters = _verdict(fitted, changes), changes.untouched < changes.columns
    if changes.untouched and alters and not fitted.dilation:
        verb, apart = "is" if changes.untouched == 1 else "are", ", apart from any gaps"
        headline += f" {changes.untouched:,} of {changes.columns:,} columns {verb} untouched"
        headline += f"{apart * bool(changes.filled)}."
    return Report(
        facts.outcome,
        facts.share_left,
        facts.gain if alters else None,
        headline,
        [*_premise(fitted, alters), *_reasons(fitted, names, changes)],
        _noise(fitted),
        list(_details(fitted, changes, alters)),
    )


def _verdict(fitted: Fitted, changes: Changes) -> str:
    facts, noise = fitted.statistics, fitted.noise
    if changes.untouched < changes.columns:
        if share := facts.share_left:
            least, most = math.floor(100 * share[0]), math.ceil(100 * share[1])
            where = " outside gaps and jumps" * bool(changes.gaps or changes.jumps)
            where = ", as measured against the repeat" if facts.check == "repeat" else where
            return f"Denoising helps: {least}% to {most}% of the noise is left{where}."
        if not noise.noisy:
            return "The rows are moved onto one smooth surface."
        if noise.smoothed.any():
            return "Cannot tell whether denoising helps."
    done = ["gaps are filled"] * bool(changes.filled)
    done += ["jumps are replaced"] * bool(changes.replaced)
    left = f"only {' and '.join(done)}" if done else "values are left as they are"
    if facts.outcome == "left unchanged":
        but = f", except that {' and '.join(done)}" * bool(done)
        return f"Left unchanged{but}: no value is taken to have noise."
    if facts.check and not facts.share_left:
        return f"Against {CHECKS[facts.check]}, no correction is seen to help, so {left}."
    if noise.smoothed.any():
        return f"No correction is large enough to show, so {left}."
    return f"Cannot tell noise from the data's own variation, so {left}."


def _premise(fitted: Fitted, alters: bool) -> Iterator[str]:
    """What "helps" rests on, unless it was measured against a repeat."""
    if alters and fitted.statistics.share_left and fitted.statistics.check != "repeat":
        if fitted.dilation:
            yield PREMISE.format("pixel", "pixels around it")
        else:
            frames = " and the neighbouring frames" * bool(fitted.motion)
            yield PREMISE.format("column", f"other columns{frames}")


def _reasons(fitted: Fitted, names: Sequence[str] | None, changes: Changes) -> Iterator[str]:
    """Which columns and cells are not smoothed, and why."""
    columns, records, kind = fitted.columns, fitted.records, fitted.noise.kind.key

    def named(chosen: np.ndarray) -> str:
        if fitted.dilation:
            return "the picture" if chosen.all() else "some of its pixels"
        return listed([str(c) if names is None else names[c] for c in columns.varying[chosen]])

    undecided = ~fitted.noise.smoothed & ~columns.discrete & ~records
    is_settled = fitted.statistics.check or fitted.statistics.outcome == "left unchanged"
    if undecided.any() and not is_settled:
        yield (
            f"Noise could not be shown in {named(undecided)}, so nothing is smoothed there. If you "
            "know its level, `noise` or --noise settles it."
        )
    if records.any():
        yield (
            "Whole numbers, simple fractions and money are taken for exact records, as marks and "
            f"tallies are, and are left alone: {named(records)}. If they are noisy, a fit with "
            f'--noise-kind {kind} (noise_kind="{kind}") or with --noise LEVEL cleans them.'
        )
    if columns.discrete.any():
        yield (
            "Flags, codes and columns that are mostly one value are never smoothed: "
            f"{named(columns.discrete)}."
        )
    if (marked := np.isin(columns.varying, fitted.marks.columns)).any():
        values, counts = np.unique(fitted.marks.values, return_counts=True)
        yield (
            f"Values that repeat exactly, such as {values[counts.argmax()]:g}, are kept in "
            f"{named(marked)}. To have them filled, make them NaN or name them in --missing."
        )
    if kept := changes.jumps - changes.replaced:
        yield (
            f"{kept:,} cell(s) look like jumps but may be real events, so they keep their values. "
            "--replace-jumps (keep_jumps=False) replaces them."
        )
    if changes.replaced:
        yield (
            f"{changes.replaced:,} cell(s) are replaced as jumps, and move further than noise "
            "would. --keep-jumps (keep_jumps=True) keeps them."
        )


def _noise(fitted: Fitted) -> str:
    if not (deviations := fitted.noise.deviations).any():
        return "none is removed"
    low, typical, high = np.quantile(deviations[deviations > 0], [0, 0.5, 1])
    spread = f", from {low:.3g} to {high:.3g} by column" if high > 1.05 * low else ""
    usual = "standard" if fitted.noise.kind.error_range == (1, 1) else "usual standard"
    return f"{fitted.noise.kind}, with a {usual} deviation of {typical:.3g}{spread}"


def _details(fitted: Fitted, changes: Changes, alters: bool) -> Iterator[str]:
    facts, pipeline, stage = fitted.statistics, fitted.pipeline, fitted.pipeline.embedding
    if stage.steps or fitted.settings.latent_dim is not None:
        yield (
            f"Manifold: dimension {stage.manifold.dimension}, curvature weight α = "
            f"{stage.alpha:g}, {stage.steps:,} training steps."
        )
    if fitted.motion and (alters or changes.filled):
        count, axes = fitted.motion.points.shape
        points = f", as {count} point(s) of {axes} coordinates" * (axes > 1)
        sources = "the frames before and after as well as the other columns"
        yield f"Cleaned in time, from {sources}{points}."
    if fitted.dilation and alters:
        apart = f", of pixels {fitted.dilation} apart since neighbours share their noise"
        size = "{} x {}".format(*fitted.shape)
        yield f"Cleaned in overlapping patches of {size}{apart * (fitted.dilation > 1)}."
    if facts.check == "halves" and alters:
        yield f"The gain was also seen against {CHECKS[facts.check]}."
    if facts.gain and alters:
        weighted = [stage for stage in pipeline.stages if stage.key in pipeline.weights]
        shares = ", ".join(f"{pipeline.weights[s.key]:.0%} {s.title}" for s in weighted)
        yield STRUCTURES[facts.structure]
        yield (
            f"Estimated gain over PCA with {facts.pca_rank} components: {facts.gain[0]:z.2f} ± "
            f"{facts.gain[1]:.2f} dB (3 dB halves the squared error)."
        )
        yield f"A denoised row is {shares}."
    if changes.gaps or changes.jumps:
        yield (
            f"Cells: {changes.gaps:,} missing, {changes.jumps:,} flagged as jumps; "
            f"{changes.filled:,} filled, {changes.replaced:,} replaced."
        )
    if pipeline.clipped and fitted.noise.smoothed.any():
        yield "The model allows for noise that was clipped at the bounds."
