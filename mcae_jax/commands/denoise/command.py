"""`mcae denoise` and `embed`: read, fit or load, and write the result with its report."""

from collections import Counter
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy.stats import iqr

from mcae_jax.commands.denoise.findings import (
    ACTIONS,
    KEPT,
    Findings,
    Request,
    Tally,
    Timing,
    actions,
    choose_timing,
    cleaned,
    examine,
    write_cells,
)
from mcae_jax.commands.denoise.report import is_report, render
from mcae_jax.denoiser.estimator import MCAE
from mcae_jax.errors import InputError
from mcae_jax.files.arrays import LargeArray
from mcae_jax.files.clocks import named_column
from mcae_jax.files.codes import check_apart, check_codes_fit, check_codes_output, write_codes
from mcae_jax.files.document import Document, ReadOptions
from mcae_jax.files.job import Job, applied, as_input
from mcae_jax.files.views import FILE, Several, open_sources

SAME_THINGS = "it must measure the same things in the same order"
# Rounding to this share of the noise adds no error that could be measured.
RESOLUTION = 0.01
CLEAN_RESOLUTION = 1e-4


def read_repeat(path: Path, options: ReadOptions, document: Document, pictures: bool) -> Document:
    """It is read as the input was, and a table's columns are found by the input's names."""
    names = tuple(document.names or ())
    options = replace(options, columns=(), keep=(), pictures=pictures, model_columns=names)
    try:
        repeat = open_sources([path], options)
    except InputError as error:
        raise InputError(f"--repeat {path}: {error}") from None
    for name, ids in document.kept:
        others = dict(repeat.kept).get(name, ids)
        if ids != others and sorted(set(ids)) == sorted(others):
            raise InputError(f"--repeat has its {name} in another order; {SAME_THINGS}")
    return repeat


def paired(document: Document, repeat: Document) -> np.ndarray:
    """The repeat's values for the input's. An empty row may be a lost measurement or a spacer."""
    own, other = (_places(each) for each in (document, repeat))
    ways = [repeat.values] if repeat.values.shape == document.values.shape else []
    shape, others = ((len(p), *d.values.shape[1:]) for p, d in ((own, document), (other, repeat)))
    if shape == others and min(own.min(), other.min()) < 0:
        ways.append(repeat.values[places := other[own >= 0]].astype(float))
        ways[-1][places < 0] = np.nan
    if not ways:
        raise InputError(
            f"--repeat has values of shape {others}, but the input has {shape}; " + SAME_THINGS
        )
    if not np.array_equal(ways[0], ways[-1], equal_nan=True):
        raise InputError(
            "the input and --repeat have empty rows in different places, so their rows cannot be "
            "paired; delete the same rows from both"
        )
    return ways[0]


def _places(document: Document) -> np.ndarray:
    """For each row of the file, its place among the values, or -1 if it is empty."""
    _, places = document.all_rows(np.arange(len(document.values), dtype=float)[:, None])
    return np.nan_to_num(places[:, 0], nan=-1).astype(int)


def run(job: Job, request: Request, fitting: dict[str, Any]) -> Findings:
    """`fitting` holds the estimator's options under their flags' names, None where not given."""
    report = (job.out if job.out.name else job.out.resolve()).with_suffix(".html")
    extras = list(filter(None, (request.changes, request.errors)))
    if request.embed:
        if extras or request.keep_jumps is not None or request.max_gap is not None:
            raise InputError(
                "--changes, --errors, --keep-jumps, --replace-jumps and --max-gap are for denoise, "
                "not embed"
            )
        check_codes_output(job.out, job.sources)
    if request.temporal is False and (job.options.time or request.max_gap is not None):
        raise InputError("--time and --max-gap are for recordings, not for --no-temporal")
    for path in extras:
        check_apart(path, job.sources)
    if request.repeat:
        for path in job.out, *extras:
            check_apart(path, [request.repeat])
    if report.is_file() and report != job.out and not is_report(report):
        raise InputError(f"the report would replace {report}, which is not one; choose another -o")
    # A saved model can be told the file's noise.
    with job.claimed(fitting | {"noise": None, "repeat": request.repeat}, report, *extras):
        model, findings = _examine(job, request, fitting)
        with job.writing(model, job.out, report, *extras) as (out, page, *drafts):
            if request.embed:
                encode = applied(model, "transform", findings.document)
                write_codes(out, findings.document, encode, model.get_feature_names_out().tolist())
            else:
                findings = _write_denoised(findings, out)
                if request.changes:
                    _write_changes(findings, drafts[0])
                if request.errors:
                    _write_errors(findings, drafts[-1])
            page.write_text(render(findings), encoding="utf-8", errors="backslashreplace")
            print(findings.report, *findings.warnings, sep="\n")
    return findings


def _examine(job: Job, request: Request, fitting: dict[str, Any]) -> tuple[MCAE, Findings]:
    model = MCAE.load(job.model) if job.model else None
    # Lines of an image are samples where they are embedded, or are said to be moments in time.
    pictures = bool(model.dilation_) if model else not (request.embed or request.temporal)
    document = job.read(model, pictures)
    repeat = None
    if request.repeat:
        repeat = read_repeat(request.repeat, job.options, document, pictures)
    if request.embed:
        check_codes_fit(job.out, document)
    else:
        document.check_output(job.out)
    for path in filter(None, (request.changes, request.errors)):
        document.check_entries(path)
    if request.color_by:  # A wrong name should not cost a fit.
        named_column(document, request.color_by, "--color-by")
    temporal = True if job.options.time else request.temporal
    if request.embed and temporal is None:
        temporal = False
    plain = document
    document, timing = choose_timing(document, job.options, temporal, model)
    print(timing.note, flush=True)
    if request.max_gap is not None and not timing.clips:
        raise InputError("--max-gap is for recordings, and these rows are taken one by one")
    if model:
        noise = "auto" if fitting.get("noise") is None else fitting["noise"]
        rows = as_input(document, document.values, model)
        model = model.set_params(temporal=bool(timing.clips))
        model = model.assess(rows, noise=noise, **timing.arguments)
    else:
        embeds = request.embed or bool(request.color_by or job.save_model)
        model = _fit(document, job.options.groups, timing, fitting, embeds, repeat)
    if timing.clips and not model.temporal_:
        why = "they leap about in time" if job.model else "their values or noise ask for that"
        document, timing = plain, Timing(f"Each row is taken on its own, since {why}.", [])
        print(timing.note, flush=True)
    return model, examine(model, document, timing, request, job.title, bool(job.model))


def _write_denoised(findings: Findings, out: Path) -> Findings:
    """Returns them with the tally of all that was written."""
    document, noise = findings.document, findings.noise
    if isinstance(document, LargeArray):
        return _write_in_blocks(findings, document, out)
    # Of the distinct values, and robust, since a mark may lie far from the others.
    spread = np.zeros(len(noise))
    for column in np.flatnonzero((noise == 0) & (findings.actions != KEPT).any(axis=0)):
        spread[column] = iqr(np.unique(findings.denoised[:, column]))
    resolution = np.where(noise > 0, RESOLUTION * noise, CLEAN_RESOLUTION * spread)
    # A code that fills a gap is written as the others are.
    resolution[np.all(findings.denoised % 1 == 0, axis=0)] = 1
    values, empty = findings.denoised, findings.unwritten
    values = np.where(empty, np.nan, values) if empty.any() else values
    document.write(out, values.reshape(document.values.shape), resolution)
    return findings


def _write_in_blocks(findings: Findings, document: LargeArray, out: Path) -> Findings:
    tallies = []

    def clean(block: np.ndarray) -> np.ndarray:
        rows = block.reshape(len(block), -1)
        written, jumps = cleaned(findings.model, document, findings.request, rows, errors=False)
        tallies.append(Tally.of(actions(rows, written, jumps), jumps))
        return written

    document.write_cleaned(out, clean)
    counts, jumps = zip(*tallies, strict=True)
    return replace(findings, tally=Tally(np.sum(counts, axis=0), sum(jumps)))


def _write_changes(findings: Findings, path: Path) -> None:
    document, model, request = findings.document, findings.model, findings.request

    def done_to(rows: np.ndarray) -> np.ndarray:
        return actions(rows, *cleaned(model, document, request, rows, errors=False))

    write_cells(path, document, findings.actions, done_to, ACTIONS.tolist())


def _write_errors(findings: Findings, path: Path) -> None:
    errors = np.where(findings.unwritten, np.nan, findings.errors(slice(None)))
    of_block = partial(cleaned, findings.model, findings.document, findings.request, errors=True)
    write_cells(path, findings.document, errors, lambda rows: of_block(rows)[3])


def _fit(
    document: Document,
    label: str | None,
    timing: Timing,
    fitting: dict[str, Any],
    embeds: bool,
    repeat: Document | None,
) -> MCAE:
    given = {name: value for name, value in fitting.items() if value is not None}
    groups = named_column(document, label, "--groups")[1] if label else None
    if groups is None and isinstance(document, Several):
        sizes = Counter(files := dict(document.kept)[FILE]).values()
        groups = files if len(sizes) > 1 and min(sizes) > 1 else None
    model = MCAE(
        given.pop("dim", "auto" if embeds else None),
        bounds=document.bounds,
        temporal=bool(timing.clips),
        random_state=given.pop("seed", 0),
    )
    return model.set_params(**given).fit(
        as_input(document, document.values, None),
        groups=timing.timeline.groups if timing.clips else groups,
        times=timing.timeline.times,
        repeat=None if repeat is None else as_input(document, paired(document, repeat), None),
    )
