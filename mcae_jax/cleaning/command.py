"""Reads, fits or loads, and writes the result with its report."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from mcae_jax.cleaning.changes import actions, check_changes_output, write_changes
from mcae_jax.cleaning.findings import Findings, as_written, examine
from mcae_jax.cleaning.page import is_report, render
from mcae_jax.core.errors import InputError
from mcae_jax.core.files import roles
from mcae_jax.core.files.codes import check_apart, check_codes_output, write_codes
from mcae_jax.core.files.document import Document
from mcae_jax.core.files.job import Job, applied, as_input
from mcae_jax.core.files.large_array import LargeArray
from mcae_jax.denoiser.estimator import MCAE
from mcae_jax.denoiser.estimator_settings import checked_noise
from mcae_jax.denoiser.new_rows import with_own_account

# Rounding to this share of the noise adds no error that could be measured.
RESOLUTION = 0.01
CLEAN_RESOLUTION = 1e-4


@dataclass(frozen=True)
class Request:
    """What is wanted of a file. `changes` names the file that marks each cell."""

    embed: bool = False
    color_by: str | None = None
    keep_jumps: bool = False
    changes: Path | None = None


def run(job: Job, request: Request, fitting: dict[str, Any]) -> Findings:
    """`fitting` holds the estimator's options under their flags' names, None where not given."""
    report, extras = report_path(job.out), [request.changes] if request.changes else []
    if request.embed:
        if request.changes or request.keep_jumps:
            raise InputError("--changes and --keep-jumps are for denoise; embed changes no cell")
        check_codes_output(job.out, job.source)
    if request.changes:
        check_apart(request.changes, job.source)
    if report.is_file() and report != job.out and not is_report(report):
        raise InputError(f"the report would replace {report}, which is not one; choose another -o")
    # A saved model can be told the file's noise.
    with job.claimed(fitting | {"noise": None}, report, *extras):
        model, findings = _examine(job, request, fitting)
        with job.writing(model, job.out, report, *extras) as (out, page, *changes):
            if request.embed:
                encode = applied(model, "transform", findings.document)
                write_codes(out, findings.document, encode, model.get_feature_names_out().tolist())
            else:
                _write_denoised(findings, request.keep_jumps, out, *changes)
            page.write_text(render(findings), encoding="utf-8", errors="backslashreplace")
            print(findings.summary, *findings.warnings, sep="\n")
    return findings


def _examine(job: Job, request: Request, fitting: dict[str, Any]) -> tuple[MCAE, Findings]:
    model = MCAE.load(job.model) if job.model else None
    document = job.read(model)
    if not request.embed:
        document.check_output(job.out)
    if request.changes:
        check_changes_output(request.changes, document)
    colours = _column(document, request.color_by, "--color-by") if request.color_by else None
    if model:
        rows, _ = model._rows(as_input(document, document.values, model))
        noise = "auto" if fitting.get("noise") is None else fitting["noise"]
        fitted = with_own_account(model._fitted, rows, checked_noise(noise, rows.shape[1]))
    else:
        model = _fit(document, fitting)
        fitted = model._fitted
    title, reused = job.source.name, bool(job.model)
    return model, examine(fitted, document, colours, title, reused, request.keep_jumps)


def _write_denoised(
    findings: Findings, keep_jumps: bool, out: Path, changes: Path | None = None
) -> None:
    document, fitted, noise = findings.document, findings.fitted, findings.noise
    clean = partial(as_written, fitted, document, keep_jumps)

    def done_to(block: np.ndarray) -> np.ndarray:
        rows = block.reshape(len(block), -1)
        return actions(rows, clean(rows), fitted.jumps(rows))

    if isinstance(document, LargeArray):
        document.write_cleaned(out, clean)
    else:
        spread = findings.denoised.std(axis=0)
        resolution = np.where(noise > 0, RESOLUTION * noise, CLEAN_RESOLUTION * spread)
        # A code that fills a gap is written as the others are.
        resolution[np.all(findings.denoised % 1 == 0, axis=0)] = 1
        document.write(out, findings.denoised.reshape(document.values.shape), resolution)
    if changes:
        write_changes(changes, document, findings.actions, done_to)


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
