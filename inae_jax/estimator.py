"""The scikit-learn transformer."""

from collections.abc import Sequence
from numbers import Integral
from pathlib import Path
from typing import Any, Self

import jax
import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from inae_jax.graph.neighbours import Sigma, Weights
from inae_jax.settings import (
    Corruption,
    Form,
    GraphKind,
    ModelConfig,
    Reconstruction,
    Schedule,
    StackSettings,
)
from inae_jax.stack import KIND, Stack, fit_stack, load_stack, save_stack
from mcae_jax.arrays.devices import Dtype
from mcae_jax.arrays.rows import float_type
from mcae_jax.arrays.tables import dense_table
from mcae_jax.settings import validated
from mcae_jax.storage.checkpoints import Folder
from mcae_jax.storage.formats import column_names
from mcae_jax.storage.leaves import fingerprint
from mcae_jax.storage.run_folder import claim_folder, describing

_DEFAULT = StackSettings()
_SETTINGS = set(StackSettings.model_fields) - {"method", "contraction"}  # Those choose baselines.


class InAE(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Features from an incremental auto-encoder. It needs no labels.

    A denoising auto-encoder is trained in rounds. Each round pulls its features towards one
    diffusion step on a neighbour graph. docs/inae.md explains every argument.

    Args:
        hidden: the width of each stacked layer.
        inner: the width of a leaky ReLU layer inside each, or None for the paper's layer.
        components: how many principal components of the features are diffused and whitened
            together. With None, each feature is diffused on its own.
        alpha: the weight of the diffusion term; by default one that suits `form`.
        tau: the length of a diffusion step, in units of 1 / mean degree.
        rounds: the diffusion rounds, after one of plain denoising.
        random_state: a seed. The same one gives the same model on the same CPU devices.
        verbose: whether to show a progress bar.

    Examples:
        >>> rows = np.random.default_rng(0).normal(size=(40, 5))
        >>> InAE(hidden=(8,), steps_per_round=5, random_state=0).fit_transform(rows).shape
        (40, 8)
    """

    def __init__(
        self,
        hidden: Sequence[int] = _DEFAULT.hidden,
        *,
        inner: int | None = _DEFAULT.inner,
        components: int | None = _DEFAULT.components,
        alpha: float | None = _DEFAULT.alpha,
        tau: float = _DEFAULT.tau,
        rounds: int = _DEFAULT.rounds,
        form: Form = _DEFAULT.form,
        keep_variance: bool = _DEFAULT.keep_variance,
        graph: GraphKind = _DEFAULT.graph,
        k: int | None = _DEFAULT.k,
        weights: Weights = _DEFAULT.weights,
        sigma: Sigma = _DEFAULT.sigma,
        rebuild_graph: bool = _DEFAULT.rebuild_graph,
        corruption: Corruption = _DEFAULT.corruption,
        noise: float = _DEFAULT.noise,
        copies: int | None = _DEFAULT.copies,
        average_copies: bool = _DEFAULT.average_copies,
        reconstruction: Reconstruction = _DEFAULT.reconstruction,
        steps_per_round: int | None = _DEFAULT.steps_per_round,
        batch_size: int = _DEFAULT.batch_size,
        learning_rate: float = _DEFAULT.learning_rate,
        schedule: Schedule = _DEFAULT.schedule,
        dtype: Dtype = _DEFAULT.dtype,
        random_state: int | np.random.RandomState | None = None,
        verbose: bool = False,
    ) -> None:
        self.hidden = hidden
        self.inner = inner
        self.components = components
        self.alpha = alpha
        self.tau = tau
        self.rounds = rounds
        self.form = form
        self.keep_variance = keep_variance
        self.graph = graph
        self.k = k
        self.weights = weights
        self.sigma = sigma
        self.rebuild_graph = rebuild_graph
        self.corruption = corruption
        self.noise = noise
        self.copies = copies
        self.average_copies = average_copies
        self.reconstruction = reconstruction
        self.steps_per_round = steps_per_round
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.schedule = schedule
        self.dtype = dtype
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learns from samples as rows, each of any shape. `y` is ignored."""
        settings = validated(StackSettings, {name: getattr(self, name) for name in _SETTINGS})
        seed = self.random_state
        if not isinstance(seed, Integral):
            seed = check_random_state(seed).randint(2**31 - 1)
        config = validated(ModelConfig, {"model": settings, "seed": seed})
        if hasattr(self, "_stack"):  # A failed fit must not leave the old model under new names.
            del self._stack
        rows = self._rows(X, reset=True, ensure_min_samples=2)
        self._stack: Stack = fit_stack(settings, rows, config.seed, progress=self.verbose)
        self._config = config
        return self

    def transform(self, X: Any) -> np.ndarray:
        """The last layer's features, in [0, 1]. A row's do not depend on the other rows."""
        check_is_fitted(self)
        rows = self._rows(X, reset=False)
        return self._stack.transform(rows, float_type(rows))

    def save(self, folder: Folder) -> None:
        """Writes the fitted model to a new or empty folder, without pickle."""
        check_is_fitted(self)
        names = getattr(self, "feature_names_in_", None)
        shift, scale, layers, _ = self._stack
        claim_folder(
            Path(folder),
            KIND,
            self._config,
            feature_names=None if names is None else names.tolist(),
            model_checksum=fingerprint(*map(np.asarray, jax.tree.leaves((shift, scale, layers)))),
        )
        save_stack(Path(folder), self._stack)

    @classmethod
    def load(cls, folder: Folder) -> Self:
        """The model that `save` or `inae train` left in `folder`."""
        with describing(Path(folder), KIND) as description:
            config = validated(
                ModelConfig, {n: description["config"][n] for n in ("model", "seed")}
            )
        model = cls(**config.model.model_dump(include=_SETTINGS), random_state=config.seed)
        model._config, model._stack = config, load_stack(Path(folder), config.model)
        model.n_features_in_ = len(model._stack.shift)
        if names := column_names(description["format"], description.get("feature_names")):
            model.feature_names_in_ = np.array(names, object)
        return model

    def _rows(self, X: Any, **options: Any) -> np.ndarray:
        if getattr(X, "ndim", 0) > 2:
            X = np.reshape(X, (len(X), -1))
        return validate_data(self, dense_table(X), **options)

    @property
    def _n_features_out(self) -> int:
        return self._config.model.hidden[-1]

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_stack")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
