"""Learns the noise and the bands from stretches with gaps and jumps (stochastic EM)."""

from collections.abc import Sequence
from functools import partial
from itertools import cycle
from typing import NamedTuple

import numpy as np

from mcae_jax.denoiser.clips import interpolated
from mcae_jax.denoiser.inference.contract import conditional_draw
from mcae_jax.denoiser.inference.risk import FOLDS, Risk, risk_on
from mcae_jax.denoiser.temporal.bands import BandPrecision, Bands, fit_bands
from mcae_jax.denoiser.temporal.jumps import excursions, find_jumps, hampel_outliers
from mcae_jax.denoiser.temporal.smoother import Motion, Smoother, padded
from mcae_jax.noise.evidence import SMALLEST_SHARE, Evidence
from mcae_jax.noise.floor import measure_jitter, rough_jitter
from mcae_jax.parallel import in_threads

PASSES = 8
# A spectral level over this many times the robust variance of differences is no stationary noise.
MOST_VARIANCE_RATIO = 2.5
# Noise whose lag-1 correlation is 0.95 has this many times the variance that its floor shows.
MOST_SLOW_NOISE = 40
# Jumps are sought anew in these passes, as the model sharpens.
JUMP_PASSES = 1, 4


class Learnt(NamedTuple):
    """`bands` and the complete frames `drawn` are in units of `unit`."""

    unit: np.ndarray
    evidence: Evidence
    bands: Bands
    drawn: list[np.ndarray]
    hidden: list[np.ndarray]


def learn(
    pieces: Sequence[np.ndarray],
    points: np.ndarray,
    given: np.ndarray | None,
    seed: int,
    tracked: np.ndarray | bool = False,
) -> Learnt:
    """`pieces` are padded and centred. `given` is each column's deviation of noise, if known."""
    gaps = [np.isnan(piece) | excursions(piece, points) for piece in pieces]
    hidden = [gap | hampel_outliers(piece, points) for gap, piece in zip(gaps, pieces, strict=True)]
    known = [np.where(mask, np.nan, piece) for mask, piece in zip(hidden, pieces, strict=True)]
    spread = np.nanstd(np.concatenate(pieces), axis=0)
    least = SMALLEST_SHARE * np.where(spread > 0, spread, 1)
    unit = rough_jitter(known, 2).clip(least)
    robust = rough_jitter(known, 4)
    streams = np.random.default_rng(seed).spawn(len(pieces))
    drawn = [
        interpolated(piece) + mask * unit * random.standard_normal(piece.shape)
        for piece, mask, random in zip(known, hidden, streams, strict=True)
    ]

    def redraw(precision: BandPrecision, unit: np.ndarray, seeks: bool, index: int) -> None:
        frames = drawn[index] / unit
        if seeks:
            start = np.where(gaps[index], frames, pieces[index] / unit)
            ones = np.ones(len(unit))
            jumps, frames = find_jumps(precision, start, gaps[index], points, ones)
            hidden[index] = gaps[index] | jumps
        drawn[index] = conditional_draw(precision, frames, hidden[index], streams[index]) * unit

    for number in range(PASSES + 1):
        unit, evidence = measure_jitter(drawn, np.concatenate(hidden).mean(axis=0), tracked)
        # Sharp peaks also reach the highest frequencies, but only here and there. A tracked point
        # has none: its errors come in bursts, and how much of them is slow cannot be told.
        bursts = (evidence.level > MOST_VARIANCE_RATIO * robust**2) & (robust > 0)
        evidence = evidence._replace(high=evidence.high * np.where(bursts, MOST_SLOW_NOISE, 1))
        evidence = evidence.times(~bursts | tracked)
        if given is not None:
            unit = np.where(given > 0, given.clip(least), unit)
            evidence = Evidence.exactly(given**2)
        bands = fit_bands([frames / unit for frames in drawn], points)
        if number < PASSES:
            seeks, precision = number in JUMP_PASSES, BandPrecision(bands)
            in_threads(partial(redraw, precision, unit, seeks), range(len(pieces)))
    return Learnt(unit, evidence, bands, [frames / unit for frames in drawn], hidden)


def held_out_risk(learnt: Learnt, points: np.ndarray) -> Risk:
    """Each stretch of time is cleaned with the bands of other stretches."""
    parts, level = -(-FOLDS // len(learnt.drawn)), learnt.evidence.level / learnt.unit**2
    drawn, hidden = (
        [part for piece in pieces for part in np.array_split(piece, parts)]
        for pieces in (learnt.drawn, learnt.hidden)
    )

    def without(fold: int) -> Smoother:
        others = [frames for index, frames in enumerate(drawn) if index % FOLDS != fold]
        columns = np.arange(len(level))
        return Smoother(Motion(columns, points, fit_bands(others, points), 0 * level), level)

    known = [padded(np.where(mask, np.nan, x)) for x, mask in zip(drawn, hidden, strict=True)]
    return risk_on(list(zip(cycle(in_threads(without, range(FOLDS))), known, strict=False)))
