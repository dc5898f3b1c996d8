"""The scikit-learn transformer."""

import math
import warnings
from collections.abc import Callable, Iterable
from copy import copy
from dataclasses import replace
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import Any, Literal, Self

import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array
from jax.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import check_array, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from mcae_jax.arrays.rows import float_type
from mcae_jax.arrays.tables import by_name, dense_table, is_table
from mcae_jax.denoiser.cleaning import Changes, Cleaned, clean, without_networks
from mcae_jax.denoiser.clips import Clip, long_gaps
from mcae_jax.denoiser.embedding import Embedding
from mcae_jax.denoiser.fit import for_whole_pictures
from mcae_jax.denoiser.fitted import Fitted
from mcae_jax.denoiser.inference.risk import FOLDS
from mcae_jax.denoiser.inference.verdict import Verdict
from mcae_jax.denoiser.inputs import (
    FLOATS,
    as_floats,
    as_likelihoods,
    as_repeat,
    check_columns,
    check_shape,
    clips_of,
    like,
    numbered_groups,
)
from mcae_jax.denoiser.new_data import assessed, at_noise
from mcae_jax.denoiser.report import Report, report
from mcae_jax.denoiser.selection import Samples, fit_patches, fit_samples
from mcae_jax.denoiser.settings import Level, Settings, checked_noise
from mcae_jax.errors import InputError
from mcae_jax.files.patches import Patches, are_pictures, has_picture_shape
from mcae_jax.settings import validated

NOT_SHOWN = (
    "these rows are too few, too clean or too unfamiliar to show the noise that the model corrects "
    'for, so only their gaps are filled; if they do have it, pass noise="fitted"'
)
SHUFFLED = "rows leap about as if they were in no order in time, so each is taken on its own"

Noise = ArrayLike | Literal["auto", "fitted"] | None


class MCAE(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Denoises and embeds rows by a minimum-curvature autoencoder, with no clean data.

    Samples are rows of any shape, or of a DataFrame. NaN marks a missing cell. Results come in
    the input's kind and units. docs/denoising.md explains the method and its limits.

    Args:
        latent_dim: the manifold's dimension. None says that you only want to denoise, which is
            quicker. Unless a manifold helps with that, `transform` then gives principal components.
        alpha: the weight of curvature, in units of (noise × the data's radius)².
        noise: the noise's standard deviation, as one number or one per column. 0 means that the
            rows are clean samples of the manifold.
        noise_kind: "gaussian", "counts", "proportional", "heavy_tailed", "shared" or "uneven_rows".
            See docs/noise.md. With `noise` given, "auto" means Gaussian.
        bounds: the lowest and highest clean value, where known. One may be infinite.
        temporal: whether the rows are the frames of a recording. See docs/recordings.md.
        max_steps: a cap on every run of training. By default validation decides.
        random_state: a seed. The same one gives the same model on the same CPU devices.
        verbose: whether to show a progress bar.

    Attributes:
        latent_dim_: the manifold's dimension, as given or chosen.
        alpha_: the weight of curvature that it was trained with.
        n_steps_: the number of steps that it was trained for.
        noise_: each column's standard deviation, in the shape of a sample. It is 0 where none
            could be shown. If it grows with the signal, it is that at the column's median.
        noise_kind_: the kind, as given or found.
        dilation_: for pictures, how far apart the pixels of a patch lie, and otherwise 0. A sample
            of `noise_`, `transform` and the other methods of the manifold is then one patch.
        temporal_: whether rows are cleaned in time, which needs an order that they bear out.

    Examples:
        >>> t = np.linspace(-1, 1, 60)
        >>> rows = np.stack([t, t**2], axis=1) + np.random.default_rng(0).normal(0, 0.05, (60, 2))
        >>> model = MCAE(max_steps=150, random_state=0, verbose=False).fit(rows)
        >>> model.latent_dim_, model.denoise(rows).shape
        (1, (60, 2))
    """

    def __init__(
        self,
        latent_dim: int | Literal["auto"] | None = "auto",
        *,
        alpha: float | Literal["auto"] = "auto",
        noise: ArrayLike | Literal["auto"] = "auto",
        noise_kind: str = "auto",
        bounds: tuple[float, float] | None = None,
        temporal: bool = False,
        max_steps: int | None = None,
        random_state: int | np.random.RandomState | None = None,
        verbose: bool = True,
    ) -> None:
        self.latent_dim = latent_dim
        self.alpha = alpha
        self.noise = noise
        self.noise_kind = noise_kind
        self.bounds = bounds
        self.temporal = temporal
        self.max_steps = max_steps
        self.random_state = random_state
        self.verbose = verbose

    def fit(
        self, X: Any, y: Any = None, groups: Any = None, *, times: Any = None, repeat: Any = None
    ) -> Self:
        """Learns from noisy rows, or from the patches of a few or large pictures.

        Args:
            X: the samples. One picture has the shape (1, height, width), or a last axis of colours.
            y: ignored.
            groups: rows with the same label, such as the frames of a clip, are held out together.
                Without it, contiguous blocks are.
            times: with `temporal`, each row's time or frame number, in case some are skipped or
                uneven. The rows may then come in any order.
            repeat: a second measurement of the same things, with independent noise of the same
                size. The noise is then taken from the pair, and the verdict is measured.
        """
        settings = self._settings(X)
        # A failed fit must not leave the old model under new names.
        for name in "_fitted", "feature_names_in_":
            self.__dict__.pop(name, None)
        X = np.asarray(X) if isinstance(X, list | tuple) else X
        if repeat is not None:
            check_shape("the repeat", np.shape(repeat), np.shape(X))
        if are_pictures(getattr(X, "shape", ())) and not self.temporal:
            second = None if repeat is None else as_floats(repeat)
            fitted = fit_patches(as_floats(X), second, settings, self.verbose)
            self.n_features_in_ = math.prod(fitted.shape)
            return self._adopt(fitted)
        rows, shape = self._rows(X, reset=True)
        names = getattr(self, "feature_names_in_", None)
        check_columns(rows, names)
        checked_noise(settings.noise, rows.shape[1])
        clips = clips_of(len(rows), groups, times, settings.temporal)
        samples = Samples(rows, shape, names, numbered_groups(groups, len(rows)), clips)
        second = None if repeat is None else as_repeat(repeat, X)
        return self._adopt(fit_samples(samples, second, settings, self.verbose))

    def denoise(
        self,
        X: Any,
        *,
        noise: Noise = None,
        keep_jumps: bool | None = None,
        groups: Any = None,
        times: Any = None,
        max_gap: int | None = None,
        likelihoods: Any = None,
    ) -> Any:
        """The best estimate of the clean rows, with gaps filled.

        It keeps the real detail that lies off the manifold, which decoding a row's code drops.
        A column in which no noise could be shown keeps its values. So does a value that repeats
        exactly among continuous ones, such as a fill value.

        Args:
            X: the rows.
            noise: their standard deviation of noise, as one number or one per column. Without it
                they are corrected for as much of the fitted noise as they show, and rows that are
                too few to show any keep their values. "auto" also allows for more than the fitted
                noise. "fitted" takes that noise on trust, so no row's result depends on another.
            keep_jumps: True keeps every cell that `jumps` finds, and False replaces them all. By
                default only those of noisy tracked positions are, as any other may be an event.
            groups: of a recording, as in `fit`. No clip is smoothed into another.
            times: of a recording, as in `fit`.
            max_gap: of a recording, the most frames of a gap that is filled. Longer ones stay NaN.
            likelihoods: of a recording, a tracker's, from 0 to 1, for each value or each point. A
                point counts for less where the tracker was less sure than usual.
        """
        if max_gap is not None and not (isinstance(max_gap, Integral) and max_gap >= 0):
            raise InputError(f"max_gap must be a whole number of frames, not {max_gap!r}")
        if max_gap is not None and not self.temporal:
            raise InputError("max_gap is for recordings; fit with temporal=True")
        options = {"noise": noise, "keep_jumps": keep_jumps, "groups": groups, "times": times}
        values = self.examine(X, **options, likelihoods=likelihoods, errors=False).values
        if max_gap is None:
            return values
        rows, restore = self._cut(X)
        gaps = long_gaps(rows, clips_of(len(rows), groups, times), max_gap)
        return restore(np.where(gaps, np.nan, np.reshape(np.asarray(values), rows.shape)))

    def examine(
        self,
        X: Any,
        *,
        noise: Noise = None,
        keep_jumps: bool | None = None,
        groups: Any = None,
        times: Any = None,
        likelihoods: Any = None,
        errors: bool = True,
    ) -> Cleaned:
        """The results of `denoise`, `jumps` and, with `errors`, `guesses` and `standard_error`.

        One pass gives them all. The other arguments are as in `denoise`.
        """
        rows, restore = self._cut(X)
        clips = self._clips(rows, groups, times)
        weights = None if likelihoods is None else as_likelihoods(likelihoods, X, self.temporal)
        fitted = self._at_noise(noise, X, rows, clips)
        parts = clean(fitted, rows, clips, keep_jumps, errors, weights)
        quiet = fitted.by_column(self._fitted.noise.smoothed & ~fitted.noise.smoothed)
        if noise is None and quiet.any() and not clips:
            # Rows that do not show the noise keep their values, but their jumps are still marked.
            parts.jumps[:, quiet] = clean(without_networks(self._fitted), rows).jumps[:, quiet]
        cleaned = Cleaned(*(restore(part) for part in parts if part is not None))
        if self.dilation_ and keep_jumps is not False:  # Some of its patches may have smoothed one.
            np.copyto(cleaned.values, X, "unsafe", cleaned.jumps)
        return cleaned

    def standard_error(
        self,
        X: Any,
        *,
        noise: Noise = None,
        keep_jumps: bool | None = None,
        groups: Any = None,
        times: Any = None,
    ) -> Any:
        """Of each cell of `denoise(X)`, seen or filled. The arguments are as there.

        About 95% of the true values lie within 1.96 of it. A value that is kept because no noise
        could be shown gets the most that it may hold, and a flag, a code or a mark gets 0.
        """
        return self.examine(
            X, noise=noise, keep_jumps=keep_jumps, groups=groups, times=times
        ).errors

    def jumps(self, X: Any, *, groups: Any = None, times: Any = None) -> Any:
        """True for each cell that its row or its path in time contradicts, kept or not."""
        return self.examine(X, groups=groups, times=times, errors=False).jumps

    def guesses(self, X: Any, *, groups: Any = None, times: Any = None) -> Any:
        """True for each cell of a recording whose gap is too long to fill with confidence."""
        check_is_fitted(self)
        if not self.temporal_:
            raise InputError("this model was not fitted in time; fit one with temporal=True")
        return self.examine(X, noise="fitted", groups=groups, times=times).guesses

    def noise_at(self, X: Any) -> Any:
        """The noise's deviation at each of these clean values. It is `noise_` unless it grows."""
        (rows, restore), fitted = self._cut(X), self._fitted
        slopes = fitted.noise.kind.slopes(fitted.columns.centred(rows))
        deviations = fitted.by_column(np.sqrt(fitted.noise.evidence.level) * slopes)
        return restore(np.broadcast_to(deviations, rows.shape))

    def assess(
        self,
        X: Any,
        *,
        noise: ArrayLike | Literal["auto"] | None = "auto",
        groups: Any = None,
        times: Any = None,
    ) -> Self:
        """A copy whose `noise_` and `report` are those of these other rows.

        Its `denoise(X, noise="fitted")` corrects for that noise. The arguments are as there.
        """
        rows, _ = self._cut(X)
        clips, level = self._clips(rows, groups, times), self._level(noise, X)
        fitted = self._fitted if clips else replace(self._fitted, motion=None)
        return copy(self)._adopt(for_whole_pictures(assessed(fitted, rows, clips, level)))

    def transform(self, X: Any) -> Any:
        """Each row's coordinates on the manifold, shape (rows, `latent_dim_`)."""
        rows, _ = self._rows(X)
        codes = Embedding(self._fitted).encode(rows)
        return like(X, codes.astype(float_type(rows)), self.get_feature_names_out())

    def inverse_transform(self, X: Any) -> Any:
        """The points of the manifold at these coordinates."""
        check_is_fitted(self)
        zs = check_array(dense_table(X), dtype=FLOATS)
        check_shape("a latent point", zs.shape[1:], (self.latent_dim_,))
        rows = Embedding(self._fitted).decode(zs).astype(zs.dtype).reshape(-1, *self._fitted.shape)
        names = getattr(self, "feature_names_in_", range(self.n_features_in_))
        return like(X, rows, names) if rows.ndim == 2 else rows

    def curvature(self, X: Any) -> Any:
        """The manifold's extrinsic curvature at each row, in 1 / unit², before any `bounds`."""
        rows, _ = self._rows(X)
        values = Embedding(self._fitted).curvature(rows)
        return pd.Series(values, X.index, name="curvature") if is_table(X) else values

    def interpolate(self, a: Any, b: Any, steps: int = 10, *, shortest: bool = False) -> Any:
        """`steps` evenly spaced points of the manifold, from the sample `a` to the sample `b`.

        They lie on the straight line between the codes or, with `shortest`, on the `geodesic`
        that keeps to the fitted rows.
        """
        if not isinstance(steps, Integral) or steps < 2:
            raise InputError(f"steps must be a whole number of at least 2, not {steps!r}")
        check_is_fitted(self)
        for end in a, b:
            check_shape("a sample", np.shape(end), self._fitted.shape)
        ends = pd.DataFrame([a, b]) if isinstance(a, pd.Series) else np.stack([a, b])
        rows, shape = self._rows(ends)
        path = Embedding(self._fitted).interpolate(rows, steps, shortest).reshape(-1, *shape)
        return pd.DataFrame(path, columns=a.index) if isinstance(a, pd.Series) else path

    def encode(self, x: ArrayLike) -> Array:
        """`transform` as a pure JAX function of one sample, which has no gaps or jumps."""
        check_is_fitted(self)
        check_shape("a sample", (x := jnp.asarray(x)).shape, self._fitted.shape)
        return Embedding(self._fitted).encode_point(x)

    def decode(self, z: ArrayLike) -> Array:
        """`inverse_transform` as a pure JAX function of one latent point."""
        check_is_fitted(self)
        check_shape("a latent point", (z := jnp.asarray(z)).shape, (self.latent_dim_,))
        return Embedding(self._fitted).decode_point(z)

    def summary(self) -> str:
        """Whether denoising helps the fitted rows, the columns it leaves, and what was chosen."""
        return str(self.report())

    def report(
        self,
        *,
        names: Iterable[Any] | None = None,
        changes: Changes | None = None,
        rounded: bool = False,
    ) -> Report:
        """`summary` as figures and sentences.

        Args:
            names: of the values of a sample, if the rows had none.
            changes: counts of what was really changed, in place of those of `denoise`'s defaults.
            rounded: whether the result is rounded to whole numbers, which adds to its error.
        """
        check_is_fitted(self)
        fitted, facts = self._fitted, self._fitted.statistics
        if rounded and facts.share_left:
            verdict = Verdict("helps", facts.share_left).after_rounding(fitted.noise.deviations**2)
            fitted = fitted.with_verdict(verdict)
            if verdict.share_left:
                fitted = fitted.with_statistics(gain=facts.gain, check=facts.check)
        labels = [str(name) for name in (() if names is None else names)]
        if labels and len(labels) != self.n_features_in_ and not self.dilation_:
            raise InputError(f"names needs {self.n_features_in_} names, not {len(labels)}")
        return report(fitted, labels or getattr(self, "feature_names_in_", None), changes)

    def save(self, folder: str | PathLike) -> None:
        """Writes the fitted model to a new or empty folder, without pickle."""
        from mcae_jax.denoiser.saved import save_fitted  # Orbax is slow to import.

        check_is_fitted(self)
        names = getattr(self, "feature_names_in_", None)
        save_fitted(Path(folder), self._fitted, None if names is None else names.tolist())

    @classmethod
    def load(cls, folder: str | PathLike) -> Self:
        """The model that `save` left in `folder`."""
        from mcae_jax.denoiser.saved import load_fitted

        fitted, names = load_fitted(Path(folder))
        settings = fitted.settings
        model = cls(**settings.model_dump(exclude={"seed"}), random_state=settings.seed)
        model.n_features_in_ = math.prod(fitted.shape)
        if names:
            model.feature_names_in_ = np.array(names, object)
        return model._adopt(fitted)

    def _level(self, noise: Any, X: Any) -> Level | None:
        return None if noise is None else checked_noise(by_name(noise, X), self.n_features_in_)

    def _at_noise(self, noise: Any, X: Any, rows: np.ndarray, clips: list[Clip]) -> Fitted:
        if isinstance(noise, str) and noise == "fitted":
            return self._fitted
        fitted = at_noise(self._fitted, rows, clips, self._level(noise, X))
        if noise is None and self._fitted.noise.smoothed.any() and not fitted.noise.smoothed.any():
            warnings.warn(NOT_SHOWN, stacklevel=4)
        return fitted

    def _clips(self, rows: np.ndarray, groups: Any, times: Any) -> list[Clip]:
        """Those that are cleaned in time."""
        clips = clips_of(len(rows), groups, times, self.temporal)
        if not self._fitted.motion:
            return []
        ordered = [clip for clip in clips if self._fitted.follows(rows, clip)]
        if len(ordered) < len(clips):
            warnings.warn(SHUFFLED, stacklevel=3)
        return ordered

    def _settings(self, X: Any) -> Settings:
        given = {name: getattr(self, name) for name in Settings.model_fields if name != "seed"}
        if np.ndim(self.noise):
            given["noise"] = np.ravel(by_name(self.noise, X)).tolist()
        seed = self.random_state
        if not isinstance(seed, Integral):
            seed = check_random_state(seed).randint(2**31 - 1)
        return validated(Settings, given | {"seed": seed})

    def _adopt(self, fitted: Fitted) -> Self:
        self._fitted: Fitted = fitted
        stage, self.temporal_ = fitted.pipeline.embedding, fitted.motion is not None
        self.latent_dim_, self.alpha_ = stage.manifold.dimension, stage.alpha
        self.noise_ = fitted.by_column(fitted.noise.deviations).reshape(fitted.shape)
        self.dilation_ = fitted.dilation
        self.n_steps_, self.noise_kind_ = stage.steps, fitted.noise.kind.key
        return self

    def _cut(self, X: Any) -> tuple[np.ndarray, Callable[[np.ndarray], Any]]:
        """Flat rows or a picture's patches, and the way from a result for them to one like `X`."""
        check_is_fitted(self)
        if self.dilation_ and has_picture_shape(np.shape(X)[1:]):
            patches = Patches((pictures := as_floats(X)).shape, self.dilation_)
            own, fitted = (math.prod(s[2:]) for s in (patches.patch_shape, self._fitted.shape))
            if own != fitted:
                raise InputError(f"the model needs {fitted} channel(s) in a pixel, not {own}")
            return patches.of(pictures), patches.merged
        rows, shape = self._rows(X)
        return rows, lambda result: like(X, result.reshape(-1, *shape))

    def _rows(self, X: Any, reset: bool = False) -> tuple[np.ndarray, tuple[int, ...]]:
        """The flat rows, and the shape that each came in."""
        if not reset:
            check_is_fitted(self)
        X = np.asarray(X) if isinstance(X, list | tuple) else dense_table(X)
        shape = X.shape[1:] if getattr(X, "ndim", 0) > 2 else None
        if shape:
            if not reset and len(self._fitted.shape) > 1:
                check_shape("a sample", shape, self._fitted.shape)
            X = np.reshape(X, (len(X), math.prod(shape)))
        rows = validate_data(
            self,
            X,
            reset=reset,
            ensure_all_finite="allow-nan",
            ensure_min_samples=FOLDS if reset else 1,
        )
        return rows, shape or rows.shape[1:]

    @property
    def _n_features_out(self) -> int:
        return self.latent_dim_

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_fitted")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
