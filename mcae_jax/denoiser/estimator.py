"""The scikit-learn transformer."""

import math
import warnings
from dataclasses import replace
from numbers import Integral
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

from mcae_jax.core.arrays.rows import dense_table, float_type
from mcae_jax.core.config.schema import validated
from mcae_jax.core.errors import InputError
from mcae_jax.core.storage.checkpoints import Folder
from mcae_jax.denoiser.assessment.folds import FOLDS
from mcae_jax.denoiser.estimator_settings import Kind, Settings, checked_noise
from mcae_jax.denoiser.fit import fit_denoiser
from mcae_jax.denoiser.fitted import Fitted
from mcae_jax.denoiser.formats import load_fitted, save_fitted
from mcae_jax.denoiser.in_time import BY_ROWS, fit_in_time
from mcae_jax.denoiser.inputs import (
    by_name,
    check_columns,
    check_shape,
    clips_of,
    distinct_sample,
    is_table,
    like,
    numbered_groups,
)
from mcae_jax.denoiser.likeness import of_clips, of_rows
from mcae_jax.denoiser.new_recordings import SHUFFLED, at_jitter, followed
from mcae_jax.denoiser.new_rows import at_noise
from mcae_jax.denoiser.summary import Changes, Summary
from mcae_jax.denoiser.temporal.clips import Clip
from mcae_jax.denoiser.temporal.order import UNORDERED, in_order
from mcae_jax.denoiser.temporal.recording import SHORTEST_CLIP, long_gaps
from mcae_jax.denoiser.uncertainty import standard_errors, with_lone_rows

FLOATS = [np.float64, np.float32]
NOT_SHOWN = (
    "these rows are too few, too clean or too unfamiliar to show the noise that the model corrects "
    'for, so only their gaps are filled; if they do have it, pass noise="fitted"'
)


class MCAE(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Denoises and embeds rows by a minimum-curvature autoencoder, with no clean data.

    Samples are rows of any shape, or of a DataFrame. NaN marks a missing cell. Results come in
    the input's kind and units. docs/denoising.md explains the method and its limits.

    Args:
        latent_dim: the manifold's dimension.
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
        latent_dim_, alpha_, n_steps_: the manifold's, as given or chosen.
        noise_: each column's standard deviation, in the shape of a sample. It is 0 where none
            could be shown. If it grows with the signal, it is that at the column's median.
        noise_kind_: the kind, as given or found.

    >>> t = np.linspace(-1, 1, 60)
    >>> rows = np.stack([t, t**2], axis=1) + np.random.default_rng(0).normal(0, 0.05, (60, 2))
    >>> model = MCAE(max_steps=150, random_state=0, verbose=False).fit(rows)
    >>> model.latent_dim_, model.denoise(rows).shape
    (1, (60, 2))
    """

    def __init__(
        self,
        latent_dim: int | Literal["auto"] = "auto",
        *,
        alpha: float | Literal["auto"] = "auto",
        noise: ArrayLike | Literal["auto"] = "auto",
        noise_kind: Kind = "auto",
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

    def fit(self, X: Any, y: Any = None, groups: Any = None, *, times: Any = None) -> Self:
        """Learns from noisy rows. `y` is ignored.

        Rows with the same label in `groups`, such as the frames of a clip, are held out together.
        Without it, contiguous blocks are. With `temporal`, `times` holds each row's time or frame
        number, in case some are skipped or uneven, and the rows may then come in any order.
        """
        settings = self._settings(X)
        if hasattr(self, "_fitted"):  # A failed fit must not leave the old model under new names.
            del self._fitted
        rows, shape = self._rows(X, reset=True)
        names = getattr(self, "feature_names_in_", None)
        check_columns(rows, names)
        checked_noise(settings.noise, rows.shape[1])
        if clips := _given_clips(settings.temporal, len(rows), groups, times):
            if not in_order(rows, clips):
                warnings.warn(f"{UNORDERED}, so each is taken on its own", stacklevel=2)
            elif fitted := fit_in_time(rows, shape, names, clips, settings, self.verbose):
                return self._adopt(_showing(fitted, rows, clips))
            else:
                warnings.warn(BY_ROWS, stacklevel=2)
        ids, groups = distinct_sample(rows), numbered_groups(groups, len(rows))
        sample, groups = settings.widened(rows[ids]), groups if groups is None else groups[ids]
        fitted = fit_denoiser(sample, shape, groups, settings, self.verbose, names=names)
        return self._adopt(_showing(fitted, rows, []))

    def denoise(
        self,
        X: Any,
        *,
        noise: ArrayLike | Literal["auto", "fitted"] | None = None,
        keep_jumps: bool | None = None,
        groups: Any = None,
        times: Any = None,
        max_gap: int | None = None,
    ) -> Any:
        """The best estimate of the clean rows, with gaps filled.

        It keeps the real detail that lies off the manifold, which decoding a row's code drops.
        A column in which no noise could be shown keeps its values.

        Args:
            X: the rows.
            noise: their standard deviation of noise, as one number or one per column. Without it
                they are corrected for as much of the fitted noise as they show, and rows that are
                too few to show any keep their values. "auto" also allows for more than the fitted
                noise. "fitted" takes that noise on trust, so no row's result depends on another.
            keep_jumps: True keeps every cell that `jumps` finds, and False replaces them all. By
                default only those of tracked positions are replaced, as any other may be an event.
            groups, times: of a recording, as in `fit`. No clip is smoothed into another.
            max_gap: of a recording, the most frames of a gap that is filled. Longer ones stay NaN.
        """
        rows, shape = self._rows(X)
        fitted, clips = self._fitted, self._clips(rows, groups, times)
        if max_gap is not None and not (isinstance(max_gap, Integral) and max_gap >= 0):
            raise InputError(f"max_gap must be a whole number of frames, not {max_gap!r}")
        if max_gap is not None and not fitted.settings.temporal:
            raise InputError("max_gap is for recordings; fit with temporal=True")
        fitted = self._at_noise(noise, X, rows, clips)
        if clips:
            values = fitted.clean_clips(rows, clips, keep_jumps).values
        else:
            values = fitted.denoise(rows, keep_jumps=keep_jumps)
        if max_gap is not None:
            values[long_gaps(rows, clips_of(len(rows), groups, times), max_gap)] = np.nan
        return like(X, values.reshape(-1, *shape))

    def standard_error(
        self,
        X: Any,
        *,
        noise: ArrayLike | Literal["auto", "fitted"] | None = None,
        keep_jumps: bool | None = None,
        groups: Any = None,
        times: Any = None,
    ) -> Any:
        """Of each cell of `denoise(X)`, seen or filled. The arguments are as there.

        About 95% of the true values lie within 1.96 of it. A value that is kept because no noise
        could be shown gets the most that it may hold, and a flag or a code gets 0.
        """
        rows, shape = self._rows(X)
        clips = self._clips(rows, groups, times)
        fitted = self._at_noise(noise, X, rows, clips)
        if clips:
            errors = fitted.clean_clips(rows, clips, keep_jumps, with_errors=True).errors
            errors = with_lone_rows(fitted, rows, clips, errors, keep_jumps)
        else:
            errors = standard_errors(fitted, rows, keep_jumps)
        return like(X, errors.astype(float_type(rows)).reshape(-1, *shape))

    def jumps(self, X: Any, *, groups: Any = None, times: Any = None) -> Any:
        """True for each cell that its row or its path in time contradicts, kept or not."""
        rows, shape = self._rows(X)
        if clips := self._clips(rows, groups, times):
            found = self._fitted.clean_clips(rows, clips).jumps
        else:
            found = self._fitted.jumps(rows)
        return like(X, found.reshape(-1, *shape))

    def guesses(self, X: Any, *, groups: Any = None, times: Any = None) -> Any:
        """True for each cell of a recording whose gap is too long to fill with confidence."""
        rows, shape = self._rows(X)
        clips = self._clips(rows, groups, times)
        found = self._fitted.clean_clips(rows, clips, with_errors=True).guesses
        return like(X, found.reshape(-1, *shape))

    def transform(self, X: Any) -> Any:
        """Each row's coordinates on the manifold, shape (rows, `latent_dim_`)."""
        rows, _ = self._rows(X)
        return like(
            X, self._fitted.encode(rows).astype(float_type(rows)), self.get_feature_names_out()
        )

    def inverse_transform(self, X: Any) -> Any:
        """The points of the manifold at these coordinates."""
        check_is_fitted(self)
        zs = check_array(dense_table(X), dtype=FLOATS)
        check_shape("a latent point", zs.shape[1:], (self.latent_dim_,))
        rows = self._fitted.decode(zs).astype(zs.dtype).reshape(-1, *self._fitted.shape)
        names = getattr(self, "feature_names_in_", range(self.n_features_in_))
        return like(X, rows, names) if rows.ndim == 2 else rows

    def curvature(self, X: Any) -> Any:
        """The manifold's extrinsic curvature at each row, in 1 / unit², before any `bounds`."""
        rows, _ = self._rows(X)
        values = self._fitted.curvature(rows)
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
        path = self._fitted.interpolate(rows, steps, shortest).reshape(-1, *shape)
        return pd.DataFrame(path, columns=a.index) if isinstance(a, pd.Series) else path

    def encode(self, x: ArrayLike) -> Array:
        """`transform` as a pure JAX function of one sample, which has no gaps or jumps."""
        check_is_fitted(self)
        check_shape("a sample", (x := jnp.asarray(x)).shape, self._fitted.shape)
        return self._fitted.encode_point(x)

    def decode(self, z: ArrayLike) -> Array:
        """`inverse_transform` as a pure JAX function of one latent point."""
        check_is_fitted(self)
        check_shape("a latent point", (z := jnp.asarray(z)).shape, (self.latent_dim_,))
        return self._fitted.decode_point(z)

    def summary(self) -> str:
        """Whether denoising helps the fitted rows, the columns it leaves, and what was chosen."""
        check_is_fitted(self)
        names = getattr(self, "feature_names_in_", None)
        return str(Summary(self._fitted, names, Changes.by_default(self._fitted)))

    def save(self, folder: Folder) -> None:
        """Writes the fitted model to a new or empty folder, without pickle."""
        check_is_fitted(self)
        names = getattr(self, "feature_names_in_", None)
        save_fitted(Path(folder), self._fitted, None if names is None else names.tolist())

    @classmethod
    def load(cls, folder: Folder) -> Self:
        """The model that `save` left in `folder`."""
        fitted, names = load_fitted(Path(folder))
        model = cls(
            **fitted.settings.model_dump(exclude={"seed"}), random_state=fitted.settings.seed
        )
        model.n_features_in_ = math.prod(fitted.shape)
        if names:
            model.feature_names_in_ = np.array(names, object)
        return model._adopt(fitted)

    def _at_noise(self, noise: Any, X: Any, rows: np.ndarray, clips: list[Clip]) -> Fitted:
        if isinstance(noise, str) and noise == "fitted":
            return self._fitted
        level = None if noise is None else checked_noise(by_name(noise, X), rows.shape[1])
        own = self._fitted
        fitted = at_jitter(own, rows, clips, level) if clips else at_noise(own, rows, level)
        if noise is None and own.noise.smoothed.any() and not fitted.noise.smoothed.any():
            warnings.warn(NOT_SHOWN, stacklevel=3)
        return fitted

    def _clips(self, rows: np.ndarray, groups: Any, times: Any) -> list[Clip]:
        """Those that are cleaned in time."""
        clips = _given_clips(self._fitted.settings.temporal, len(rows), groups, times)
        if not self._fitted.motion:
            return []
        if len(ordered := followed(self._fitted, rows, clips)) < len(clips):
            warnings.warn(f"{SHUFFLED}, so each is taken on its own", stacklevel=3)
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
        account = fitted.account
        self.latent_dim_, self.alpha_, self.n_steps_ = (
            account.latent_dim,
            account.alpha,
            account.steps,
        )
        self.noise_, self.noise_kind_ = fitted.deviations, fitted.noise.kind.key
        return self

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


def _showing(fitted: Fitted, rows: np.ndarray, clips: list[Clip]) -> Fitted:
    """With the measures by which it knows its own rows, and others like them."""
    if not fitted.noise.evidence.level.any():
        return fitted
    clips = [clip for clip in clips if len(clip.rows) >= SHORTEST_CLIP]
    found = of_clips(fitted, rows, clips) if clips else of_rows(fitted, rows)
    return fitted._replace(account=replace(fitted.account, shown=found.measures))


def _given_clips(temporal: bool, count: int, groups: Any, times: Any) -> list[Clip]:
    if times is not None and not temporal:
        raise InputError("times is for recordings; fit with temporal=True")
    return clips_of(count, groups, times) if temporal else []
