"""The list of the families of noise. Each is imported on first use, so `--help` stays quick."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mcae_jax.noise.family import Family

KINDS = {
    "gaussian": "mcae_jax.noise.families.gaussian:Gaussian",
    "counts": "mcae_jax.noise.families.counts:Counts",
    "proportional": "mcae_jax.noise.families.proportional:Proportional",
    "heavy_tailed": "mcae_jax.noise.families.heavy_tailed:HeavyTailed",
    "shared": "mcae_jax.noise.families.shared:Shared",
    "uneven_rows": "mcae_jax.noise.families.uneven_rows:UnevenRows",
}


def family(key: str) -> "type[Family]":
    found: type[Family] = resolve_name(KINDS[key])
    return found
