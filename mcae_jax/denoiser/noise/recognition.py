"""Which kind of noise the rows hold, from what their principal axes leave of each cell.

It only proposes. The noise must still be shown, once it has been made even.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.stats import rankdata

from mcae_jax.core.errors import InputError
from mcae_jax.denoiser.axes import fit_axes, spectrum
from mcae_jax.denoiser.noise.kinds import (
    ANSCOMBE,
    KINDS,
    Counts,
    Gaussian,
    Growing,
    HeavyTailed,
    Proportional,
    Shared,
    UnevenRows,
)
from mcae_jax.denoiser.noise.local import FEW_COLUMNS
from mcae_jax.denoiser.noise.spectral import floor_level, marchenko_pastur, most_noise

# Neighbouring columns that are examined, of more.
EXAMINED_COLUMNS = 192
LEVELS = 8
# The least rise of the variance with the signal, and the share of it that a law may leave.
GROWTH, GROWTH_LEFT = 0.04, 0.35
# Signal that needs more axes than there is room for looks like growth, but less than this.
STRONG_GROWTH = 0.3
# Where both laws fit about as well, counts are the commoner.
PREFERENCE = 0.03
# The log of a usual row's level over a quiet one's, and the agreement of two halves of a row on it.
UNEVEN, AGREEMENT = 0.3, 0.5
# The 95th percentile of Gaussian sizes over their median, and what heavy tails add at least.
GAUSSIAN_TAIL, HEAVY = 2.93, 0.45
CLUSTERED = 2.5
# The correlations that count as shared noise, and the share of the floor's tilt that may be left.
# Beyond them the noise would be as smooth as signal is.
CORRELATIONS, TILT_LEFT = (0.2, 0.85), 0.4
# The shares of the spectrum that tell it from a random walk, and the ratios of their tilts.
FLOOR_SHARES, UNLIKE_A_WALK, A_WALK = (0.6, 0.7, 0.8), 0.6, 0.2


class Residuals(NamedTuple):
    """`scores` have the noise's variance, and `predicted` comes from the rest of each row."""

    scores: np.ndarray
    predicted: np.ndarray

    @classmethod
    def of(cls, rows: np.ndarray, rank: int) -> "Residuals":
        centred = rows - rows.mean(axis=0)
        vectors = spectrum(centred)[1][:, :rank]
        left, free = centred - centred @ vectors @ vectors.T, 1 - np.sum(vectors**2, axis=1)
        free = free.clip(1e-3)
        return cls(left / np.sqrt(free), rows - left / free)

    @property
    def squares(self) -> np.ndarray:
        """Of the scores, with jumps drawn in."""
        squares = self.scores**2
        return squares.clip(max=np.quantile(squares, 0.98, axis=0))

    def growth(self) -> float:
        """By what share the variance rises with one spread of the signal, within a column."""
        spread, squares = self.predicted.std(axis=0), self.squares
        clarity = spread / np.sqrt(squares.mean(axis=0)).clip(1e-300)
        ranks = (rankdata(self.predicted, axis=0) / (len(squares) + 1) - 0.5) * 12**0.5
        rises = np.mean(ranks * squares, axis=0) / squares.mean(axis=0).clip(1e-300)
        return float(np.average(rises, weights=clarity.clip(1e-9, 3) ** 2))

    def unevenness(self, offsets: np.ndarray | float = 0) -> float:
        """The spread of the log of the variance, between levels of the signal."""
        order = np.argsort(self.predicted + offsets, axis=None)
        parts = np.array_split(self.squares.ravel()[order], LEVELS)
        return float(np.std(np.log([part.mean() + 1e-300 for part in parts])))


class Sample:
    """Complete centred rows of the `usable` columns, as given and as a Gaussian model has them."""

    def __init__(
        self, given: np.ndarray, whitened: np.ndarray, centre: np.ndarray, usable: np.ndarray
    ) -> None:
        places = np.flatnonzero(usable)
        first = max(len(places) - EXAMINED_COLUMNS, 0) // 2
        self.places = places[first : first + EXAMINED_COLUMNS]
        self.given, self.centre, self.usable = given, centre, usable
        self.whitened = whitened[:, self.places]
        self.rank = int(np.clip(fit_axes(self.whitened).rank, 1, min(self.whitened.shape) // 2))
        self.residuals = Residuals.of(self.whitened, self.rank)
        self.fields = Growing.fields(given, centre, usable)

    def under(self, kind: Growing) -> tuple[Residuals, np.ndarray]:
        """Also where each column's centre lies on the stabilised scale."""
        offsets = -kind.stabilise(kind.zero)[self.places]
        stable = kind.stabilise(self.given)[:, self.places]
        return Residuals.of(stable, self.rank), offsets


def proposals(sample: Sample, is_even: bool) -> Iterator[Gaussian]:
    """The kinds whose signs the rows bear, the likeliest first.

    `is_even` says that one Gaussian level was shown in most columns.
    """
    scores, growth = sample.residuals.scores, sample.residuals.growth()
    # The axes mix the cells of a row, which makes their tails lighter.
    unmixed = (1 - sample.rank / scores.shape[1]) ** 2
    crowded = is_even and sample.rank == min(scores.shape) // 2
    if growth > max(STRONG_GROWTH if crowded else GROWTH, 8 / np.sqrt(scores.size)):
        laws = [(law, *sample.under(law)) for law in (counts(sample), proportional(sample))]
        laws.sort(
            key=lambda law: (
                law[1].unevenness(law[2])
                + abs(law[1].growth())
                + PREFERENCE * (law[0].key != Counts.key)
            )
        )
        yield from (law for law, left, _ in laws if abs(left.growth()) < GROWTH_LEFT * growth)
    sizes = np.abs(scores) / np.median(np.abs(scores), axis=0).clip(1e-300) + 1e-12
    levels, halves = np.median(sizes, axis=1), (sizes[:, ::2], sizes[:, 1::2])
    agreement = np.corrcoef([np.log(np.median(half, axis=1)) for half in halves])[0, 1]
    quiet, usual = np.quantile(levels, [0.1, 0.5])
    if agreement > AGREEMENT and np.log(usual / quiet) * agreement**0.5 > UNEVEN:
        yield UnevenRows.plain(len(sample.centre))
        return
    tail = np.quantile(sizes / levels[:, None], 0.95) - 8 / np.sqrt(scores.size)
    if tail > GAUSSIAN_TAIL + HEAVY * unmixed:
        # Far cells that lie side by side are edges, not noise.
        far = sizes / levels[:, None] > np.quantile(sizes / levels[:, None], 0.97)
        if np.mean(far[:, 1:] & far[:, :-1]) < CLUSTERED * far.mean() ** 2:
            yield HeavyTailed()
    elif sample.usable.all():
        kind, rows = shared(sample), sample.given[:, sample.places]
        own, walk = kind.stabilise(rows), np.diff(rows, axis=1)
        plausible = CORRELATIONS[0] < abs(kind.correlation) < CORRELATIONS[1]
        # The finest half of a random walk looks just the same.
        ends = any(_tilt(own, share) < UNLIKE_A_WALK * _tilt(walk, share) for share in FLOOR_SHARES)
        if plausible and ends and _tilt(own) < TILT_LEFT * _tilt(rows):
            yield kind


def fitted(key: str, sample: Sample) -> Gaussian:
    """The kind that the user has named."""
    fits = {Counts.key: counts, Proportional.key: proportional, Shared.key: shared}
    if key == UnevenRows.key:
        if sample.usable.sum() <= FEW_COLUMNS:
            raise InputError(f"a row's own level of noise needs more than {FEW_COLUMNS} columns")
        return UnevenRows.plain(len(sample.centre))
    return fits[key](sample) if key in fits else KINDS[key]()


def fitted_law(sample: Sample, make: Callable[[float], Growing], span: float) -> Growing:
    """The member of a family, with one positive parameter, that leaves the most even noise."""

    def unevenness(power: float) -> float:
        residuals, offsets = sample.under(make(span * 10**power))
        return residuals.unevenness(offsets)

    for _ in range(2):
        found = minimize_scalar(unevenness, bounds=(-3, 0.7), options={"xatol": 0.04})
        stable = (law := make(span * 10**found.x)).stabilise(sample.given)[:, sample.places]
        # Uneven noise had axes of its own.
        sample.rank = min(
            sample.rank, max(fit_axes(stable / max(most_noise(stable), 1e-12) ** 0.5).rank, 1)
        )
    return law


def counts(sample: Sample) -> Growing:
    values = (sample.given + sample.centre)[:, sample.places]
    lowest, highest = np.quantile(values, [0.002, 0.9])
    span = max(highest - lowest, 1e-300)

    def make(below: float, gain: float = span / 1e6) -> Counts:
        return Counts(*sample.fields, gain, below - lowest - ANSCOMBE * gain)

    rough = fitted_law(sample, make, span)
    assert isinstance(rough, Counts)
    stable = rough.stabilise(sample.given)[:, sample.places]
    level = max(most_noise(stable), 1e-12)
    level *= floor_level(stable / level**0.5) ** 2 if stable.shape[1] > FEW_COLUMNS else 1
    gain = rough.gain * level
    return make(rough.floor + lowest, max(gain, rough.gain))


def proportional(sample: Sample) -> Growing:
    size = np.abs(sample.given + sample.centre)[:, sample.places].mean()
    return fitted_law(sample, lambda knee: Proportional(*sample.fields, knee), size)


def shared(sample: Sample) -> Shared:
    """With the correlation that makes the floor of the spectrum flattest."""
    rows = sample.given[:, sample.places]

    def tilt(correlation: float) -> float:
        return _tilt(Shared(correlation).stabilise(rows))

    best = minimize_scalar(tilt, bounds=(-0.5, 0.95), method="bounded", options={"xatol": 0.005})
    return Shared(float(best.x))


def is_a_walk(rows: np.ndarray) -> bool:
    """Whether each column adds an independent step to the last, which also leaves a floor."""
    rows = rows[:, :EXAMINED_COLUMNS]
    steps, own = (_tilt(part, FLOOR_SHARES[-1]) for part in (np.diff(rows, axis=1), rows))
    return steps < A_WALK * min(own, 1)


def _tilt(rows: np.ndarray, share: float = 0.5) -> float:
    """How far this share of the spectrum, from below, is from that of white noise."""
    variances, _ = spectrum(rows - rows.mean(axis=0))
    short, long = sorted((len(rows) - 1, rows.shape[1]))
    ratios = (variances / marchenko_pastur(short, short / long))[int(short * (1 - share)) :]
    return float(np.log(ratios.clip(1e-300)).std())
