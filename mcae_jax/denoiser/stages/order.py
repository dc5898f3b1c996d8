"""The stages, in the order in which they are fitted and applied."""

from mcae_jax.denoiser.stages.cellwise.stage import Cellwise
from mcae_jax.denoiser.stages.linear import Linear
from mcae_jax.denoiser.stages.manifold.stage import OnManifold
from mcae_jax.denoiser.stages.stage import Stage
from mcae_jax.denoiser.stages.whole_row import WholeRow

STAGES: list[type[Stage]] = [Linear, WholeRow, Cellwise, OnManifold]
