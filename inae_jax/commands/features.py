"""`inae features`: the estimator on a user's file."""

from typing import Any

import numpy as np

from inae_jax.estimator import InAE
from mcae_jax.errors import InputError
from mcae_jax.files.codes import check_codes_fit, check_codes_output, write_codes
from mcae_jax.files.document import Document
from mcae_jax.files.job import Job, applied, as_input


def run(job: Job, fitting: dict[str, Any]) -> None:
    """`fitting` holds the estimator's options under their flags' names, None where not given."""
    check_codes_output(job.out, job.sources)
    with job.claimed(fitting):
        model = InAE.load(job.model) if job.model else None
        document = job.read(model)
        check_codes_fit(job.out, document)
        if gaps := np.isnan(document.values).sum():
            print(f"Filled {gaps:,} gaps with the fit's means; mcae denoise fills them better.")
        model = model or _fit(document, fitting)
        transform, names = applied(model, "transform", document), model.get_feature_names_out()
        means = model._stack.means
        with job.writing(model, job.out) as (out,):
            write_codes(out, document, lambda x: transform(_filled(x, means)), names.tolist())


def _fit(document: Document, fitting: dict[str, Any]) -> InAE:
    values, names = document.values, document.names
    for column in np.flatnonzero(np.isnan(values).all(axis=0)).tolist():
        raise InputError(f"column {names[column] if names else column!r} is missing in every row")
    given = {name: value for name, value in fitting.items() if value is not None}
    model = InAE(random_state=given.pop("seed", 0), verbose=True).set_params(**given)
    return model.fit(as_input(document, _filled(values, np.nanmean(values, axis=0)), None))


def _filled(rows: np.ndarray, means: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(rows), means.reshape(rows.shape[1:]), rows)
