"""`inae features`: the estimator on a user's file."""

from typing import Any

import numpy as np

from inae_jax.estimator import InAE
from mcae_jax.core.documents.job import Job, as_input, check_codes_output, write_codes
from mcae_jax.core.errors import InputError


def run(job: Job, fitting: dict[str, Any]) -> None:
    """`fitting` holds the estimator's options under their flags' names, None where not given."""
    job.check(fitting)
    check_codes_output(job.out)
    model = InAE.load(job.model) if job.model else None
    document = job.read(model)
    values = _without_gaps(document.values, document.names)
    if model is None:
        given = {name: value for name, value in fitting.items() if value is not None}
        model = InAE(random_state=given.pop("seed", 0), verbose=True).set_params(**given)
        model.fit(as_input(document, values, None))
    features = model.transform(as_input(document, values, model))
    with job.writing(model, job.out) as (out,):
        write_codes(out, document, features, model.get_feature_names_out().tolist())


def _without_gaps(values: np.ndarray, names: list[str] | None) -> np.ndarray:
    rows = values.reshape(len(values), -1)
    gaps = np.isnan(rows)
    for column in np.flatnonzero(gaps.all(axis=0)):
        raise InputError(f"column {names[column] if names else column!r} is missing in every row")
    if gaps.any():
        print(f"Filled {gaps.sum():,} gaps with column means; mcae denoise fills them better.")
    return np.where(gaps, np.nanmean(rows, axis=0), rows)
