"""`inae features`: the estimator on a user's file."""

from collections.abc import Callable
from typing import Any

import numpy as np

from inae_jax.estimator import InAE
from mcae_jax.core.errors import InputError
from mcae_jax.core.files.codes import check_codes_output, write_codes
from mcae_jax.core.files.job import Job, applied, as_input


def run(job: Job, fitting: dict[str, Any]) -> None:
    """`fitting` holds the estimator's options under their flags' names, None where not given."""
    job.check(fitting)
    check_codes_output(job.out)
    model = InAE.load(job.model) if job.model else None
    document = job.read(model)
    fill = _gap_filler(document.values, document.names)
    if model is None:
        given = {name: value for name, value in fitting.items() if value is not None}
        model = InAE(random_state=given.pop("seed", 0), verbose=True).set_params(**given)
        model.fit(as_input(document, fill(document.values), None))
    transform, names = applied(model, "transform", document), model.get_feature_names_out()
    with job.writing(model, job.out) as (out,):
        write_codes(out, document, lambda values: transform(fill(values)), names.tolist())


def _gap_filler(values: np.ndarray, names: list[str] | None) -> Callable[[np.ndarray], np.ndarray]:
    gaps = np.isnan(values)
    for column in np.flatnonzero(gaps.all(axis=0)).tolist():
        raise InputError(f"column {names[column] if names else column!r} is missing in every row")
    if gaps.any():
        print(f"Filled {gaps.sum():,} gaps with column means; mcae denoise fills them better.")
    means = np.nanmean(values, axis=0)
    return lambda rows: np.where(np.isnan(rows), means, rows)
