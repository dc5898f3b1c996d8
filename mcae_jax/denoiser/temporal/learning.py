"""Learns the noise and the bands from stretches with gaps and jumps (stochastic EM)."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from mcae_jax.core.parallel.workers import in_threads
from mcae_jax.denoiser.noise.evidence import Evidence
from mcae_jax.denoiser.noise.spectral import SMALLEST_SHARE
from mcae_jax.denoiser.temporal.bands import Bands, fit_bands
from mcae_jax.denoiser.temporal.clips import interpolated
from mcae_jax.denoiser.temporal.jitter import measure_jitter, rough_jitter
from mcae_jax.denoiser.temporal.jumps import find_jumps, rough_jumps
from mcae_jax.denoiser.temporal.motion import Smoother

PASSES = 8
BURSTS = 2.5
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
    pieces: Sequence[np.ndarray], points: np.ndarray, given: np.ndarray | None, seed: int
) -> Learnt:
    """`pieces` are padded and centred. `given` is each column's deviation of noise, if known."""
    gaps = [np.isnan(piece) for piece in pieces]
    hidden = [gap | rough_jumps(piece, points) for gap, piece in zip(gaps, pieces, strict=True)]
    known = [np.where(mask, np.nan, piece) for mask, piece in zip(hidden, pieces, strict=True)]
    spread = np.nanstd(np.concatenate(pieces), axis=0)
    least = SMALLEST_SHARE * np.where(spread > 0, spread, 1)
    unit = rough_jitter(known, 2).clip(least)
    steady = rough_jitter(known, 4)
    streams = np.random.default_rng(seed).spawn(len(pieces))
    drawn = [
        interpolated(piece) + mask * unit * random.standard_normal(piece.shape)
        for piece, mask, random in zip(known, hidden, streams, strict=True)
    ]

    def redraw(smoother: Smoother, unit: np.ndarray, seeks: bool, index: int) -> None:
        frames = drawn[index] / unit
        if seeks:
            start = np.where(gaps[index], frames, pieces[index] / unit)
            ones = np.ones(len(unit))
            jumps, frames = find_jumps(smoother.filler, start, gaps[index], points, ones)
            hidden[index] = gaps[index] | jumps
        drawn[index] = smoother.filler.draw(frames, hidden[index], streams[index]) * unit

    for number in range(PASSES + 1):
        unit, evidence = measure_jitter(drawn, np.concatenate(hidden).mean(axis=0))
        # Sharp peaks also reach the highest frequencies, but only here and there.
        evidence = evidence.times((evidence.level < BURSTS * steady**2) | (steady == 0))
        if given is not None:
            unit, evidence = (
                np.where(given > 0, given.clip(least), unit),
                Evidence.exactly(given**2),
            )
        bands = fit_bands([frames / unit for frames in drawn], points)
        if number < PASSES:
            smoother = Smoother(bands, points, np.ones(len(unit)))
            in_threads(partial(redraw, smoother, unit, number in JUMP_PASSES), range(len(pieces)))
    return Learnt(unit, evidence, bands, [frames / unit for frames in drawn], hidden)
