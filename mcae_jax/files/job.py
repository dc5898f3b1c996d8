"""What `denoise`, `embed` and `features` share: opening the input, and writing all or nothing."""

import itertools
import secrets
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mcae_jax.errors import FEWEST_SAMPLES, InputError
from mcae_jax.files.document import Document, ReadOptions
from mcae_jax.files.patches import PICTURE_SIZE, are_pictures, has_picture_shape
from mcae_jax.files.privacy import private_as
from mcae_jax.files.views import open_sources
from mcae_jax.storage.atomic import locked, replacing


@dataclass(frozen=True)
class Job:
    sources: Sequence[Path]
    out: Path
    options: ReadOptions
    force: bool = False
    model: Path | None = None
    save_model: Path | None = None
    several: bool = False

    @property
    def title(self) -> str:
        more = len(self.sources) - 1
        return self.sources[0].name + f" and {more:,} more" * bool(more)

    @contextmanager
    def claimed(self, fitting: dict[str, Any], *extras: Path) -> Iterator[None]:
        """Refuses at once what would otherwise fail after the fit, and keeps other runs out.

        `fitting` holds the fit's options, and `extras` are written beside the output.
        """
        for name, value in (fitting | {"save_model": self.save_model}).items():
            if self.model and value is not None:
                flag = name.replace("_", "-")
                raise InputError(f"--model applies a fitted model, so it cannot go with --{flag}")
        targets = [self.out, *extras, *filter(None, [self.save_model])]
        for one, other in itertools.permutations(targets, 2):
            if one.resolve().is_relative_to(other.resolve()):
                raise InputError(f"{one} would be written over by {other}; keep them apart")
        with ExitStack() as stack:
            for path in targets:
                _check_name(path)
                stack.enter_context(locked(path, replaced=True))
            self._check_free(targets)
            stack.enter_context(private_as(self.sources, targets))
            yield

    def _check_free(self, targets: list[Path]) -> None:
        for path in targets:
            many = self.several and path != self.save_model
            if path.is_dir() and not (many or (path == self.out and self.sources[0].is_dir())):
                if path != self.save_model or any(path.iterdir()):
                    hint = ", or apply the model in it with --model" * (path == self.save_model)
                    raise InputError(
                        f"{path} is a folder that already exists; choose a new name{hint}"
                    )
            elif path.exists() and path == self.save_model:
                raise InputError(f"{path} is a file; --save-model needs a new folder")
        taken = [str(p) for p in targets if _holds_something(p) and p != self.save_model]
        if taken and not self.force:
            verb, them = ("exists", "it") if len(taken) == 1 else ("exist", "them")
            raise InputError(f"{' and '.join(taken)} already {verb}; add --force to replace {them}")

    def read(self, model: Any, pictures: bool = False) -> Document:
        """With a fitted estimator, a table's columns are found by the names that it knows."""
        names = tuple(getattr(model, "feature_names_in_", ()))
        if names and (self.options.columns or self.options.keep):
            raise InputError(
                "the model names its columns, so it cannot go with --columns or --keep"
            )
        needed = getattr(model, "n_features_in_", None)
        options = replace(self.options, model_columns=names, model_size=needed, pictures=pictures)
        document = open_sources(self.sources, options, self.several)
        print(*document.notes, sep="\n", flush=True)
        shape = document.values.shape
        if pictures and (has_picture_shape(shape[1:]) if model else are_pictures(shape)):
            return document  # Any size will do.
        if pictures and model:
            raise InputError(f"the model cleans pictures {PICTURE_SIZE}, not samples {shape[1:]}")
        if model is None and shape[0] < FEWEST_SAMPLES and len(shape) > 2:
            raise InputError(
                f"fitting needs {FEWEST_SAMPLES} images, not {shape[0]}. One is enough only for "
                f"`mcae denoise` without --temporal, and if it is {PICTURE_SIZE}"
            )
        size = int(np.prod(shape[1:]))
        if model is None and shape[0] < FEWEST_SAMPLES:
            raise InputError(f"fitting needs {FEWEST_SAMPLES} rows, not {shape[0]}")
        if shape[0] == 0:
            raise InputError("no row holds a value")
        if model is not None and size != needed:
            raise InputError(f"the model needs {needed} values per row, not {size}")
        return document

    @contextmanager
    def writing(self, model: Any, *paths: Path) -> Iterator[list[Path]]:
        """Yields drafts, which take the place of `paths` once all are written.

        The model is saved first, and neither failure takes the other's result with it.
        """
        failure = self.save_model and _save(model, self.save_model)
        try:
            with ExitStack() as stack:
                yield [stack.enter_context(replacing(path.resolve())) for path in paths]
            print("Wrote", ", ".join(map(str, paths)))
        except OSError as error:
            if failure:
                raise OSError(f"{error}; also, {failure}") from error
            raise
        if failure:
            raise OSError(failure)


def _holds_something(path: Path) -> bool:
    return any(path.iterdir()) if path.is_dir() else path.exists()


def _check_name(path: Path) -> None:
    with suppress(FileNotFoundError, NotADirectoryError):
        path.lstat()  # It raises for a name that is too long.
    if not path.resolve().parent.is_dir():
        raise InputError(f"the folder {path.parent} does not exist")


def _save(model: Any, folder: Path) -> str | None:
    """What went wrong, if anything, and where the model is instead."""
    try:
        with replacing(folder.resolve()) as draft:
            model.save(draft)
    except OSError as error:
        failure = f"the model could not be saved in {folder} ({error.__cause__ or error})"
        with suppress(OSError):
            spare = Path(tempfile.gettempdir(), f"model-{secrets.token_hex(4)}")
            with replacing(spare) as draft:
                draft.mkdir(0o700)
                model.save(draft)
            failure += f"; it is in {spare} instead"
        return failure
    print("Wrote", folder)
    return None


def as_input(document: Document, values: np.ndarray, model: Any) -> Any:
    """`values` under the names that the estimator knows or, before its fit, under the table's."""
    names = document.names if model is None else getattr(model, "feature_names_in_", None)
    return values if names is None else pd.DataFrame(values.reshape(len(values), -1), columns=names)


def applied(model: Any, method: str, document: Document) -> Callable[[np.ndarray], np.ndarray]:
    """A fitted estimator's method, as a function of rows like the document's."""
    return lambda values: np.asarray(getattr(model, method)(as_input(document, values, model)))
