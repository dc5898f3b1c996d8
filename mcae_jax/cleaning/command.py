"""Reads, fits or loads, and writes the result with its report."""

from pathlib import Path
from typing import Any

import numpy as np

from mcae_jax.cleaning.findings import Findings, examine
from mcae_jax.cleaning.page import is_report, render
from mcae_jax.core.errors import InputError
from mcae_jax.core.files import roles
from mcae_jax.core.files.codes import check_codes_output, write_codes
from mcae_jax.core.files.document import Document
from mcae_jax.core.files.job import Job, applied, as_input
from mcae_jax.core.files.large_array import LargeArray
from mcae_jax.denoiser.estimator import MCAE

# Rounding to this share of the noise adds no error that could be measured.
RESOLUTION = 0.01
CLEAN_RESOLUTION = 1e-4


def run(job: Job, embed: bool, fitting: dict[str, Any], color_by: str | None = None) -> Findings:
    """`fitting` holds the estimator's options under their flags' names, None where not given."""
    report = report_path(job.out)
    if embed:
        check_codes_output(job.out, job.source)
    if report.is_file() and report != job.out and not is_report(report):
        raise InputError(f"the report would replace {report}, which is not one; choose another -o")
    with job.claimed(fitting, report):
        return _clean(job, embed, fitting, color_by)


def _clean(job: Job, embed: bool, fitting: dict[str, Any], color_by: str | None) -> Findings:
    model = MCAE.load(job.model) if job.model else None
    document = job.read(model)
    if not embed:
        document.check_output(job.out)
    colours = _column(document, color_by, "--color-by") if color_by else None
    model = model or _fit(document, fitting)
    rows = as_input(document, document.values, model)
    findings = examine(model, document, rows, colours, job.source.name, bool(job.model))
    with job.writing(model, job.out, report_path(job.out)) as (out, page):
        if embed:
            encode = applied(model, "transform", document)
            write_codes(out, document, encode, model.get_feature_names_out().tolist())
        elif isinstance(document, LargeArray):
            document.write_cleaned(out, applied(model, "denoise", document))
        else:
            spread = findings.denoised.std(axis=0).ravel()
            noise = model.noise_.ravel()
            resolution = np.where(noise > 0, RESOLUTION * noise, CLEAN_RESOLUTION * spread)
            document.write(out, findings.denoised, resolution)
        page.write_text(render(findings), encoding="utf-8", errors="backslashreplace")
        print(model.summary(), *findings.warnings, sep="\n")
    return findings


def report_path(out: Path) -> Path:
    return (out if out.name else out.resolve()).with_suffix(".html")


def _fit(document: Document, fitting: dict[str, Any]) -> MCAE:
    given = {name: value for name, value in fitting.items() if value is not None}
    groups = _column(document, given.pop("groups"), "--groups")[1] if "groups" in given else None
    model = MCAE(
        given.pop("dim", "auto"), bounds=document.bounds, random_state=given.pop("seed", 0)
    )
    return model.set_params(**given).fit(as_input(document, document.values, None), groups=groups)


def _column(document: Document, name: str, option: str) -> tuple[str, list[str]]:
    modelled = zip(document.names or [], document.values.T, strict=False)
    columns = [*document.kept, *modelled]
    if not columns:
        raise InputError(f"{option} needs a table with named columns")
    found, cells = columns[roles.pick([known for known, _ in columns], [name], option)[0]]
    return found, [str(cell).strip() for cell in cells]
