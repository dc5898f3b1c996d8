"""The stages, in the order in which they are fitted and applied."""

from mcae_jax.denoiser.models.cellwise.stage import Cellwise
from mcae_jax.denoiser.models.linear import Linear
from mcae_jax.denoiser.models.manifold.stage import OnManifold
from mcae_jax.denoiser.models.stage import Stage
from mcae_jax.denoiser.models.whole_row import WholeRow

STAGES: list[type[Stage]] = [Linear, WholeRow, Cellwise, OnManifold]
