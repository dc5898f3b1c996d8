"""The options of the commands that read a user's own file."""

import os
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from mcae_jax.files.job import Job


def _reading(help: str, *names: str) -> Any:
    return typer.Option(*names, help=help, rich_help_panel="Reading the file")


def fitting(help: str) -> Any:
    return typer.Option(help=help, rich_help_panel="Fitting")


Source = Annotated[
    list[Path],
    typer.Argument(
        metavar="FILE...",
        help="Tables, arrays or recordings in a format of docs/files.md, or a folder of images.",
    ),
]
# As text, since a Path drops the last slash, which asks for a folder.
OutFile = Annotated[
    str, typer.Option("--out", "-o", metavar="PATH", help="Where to write the result.")
]
Force = Annotated[bool, typer.Option("--force", help="Replace the output if it exists.")]
UseModel = Annotated[Path | None, typer.Option(help="Apply this saved model, and fit none.")]
SaveModel = Annotated[Path | None, typer.Option(help="Keep the model in this new folder.")]
Columns = Annotated[list[str] | None, _reading("Model only these, such as a,b or 'x*'.")]
Keep = Annotated[list[str] | None, _reading("Pass these columns through as well.")]
Missing = Annotated[list[str] | None, _reading("Another marker of a gap, such as -999.")]
MinLikelihood = Annotated[float | None, _reading("DeepLabCut points below this are gaps.")]
Separator = Annotated[str | None, _reading("Such as ';' or tab.")]
Decimal = Annotated[str | None, _reading("The decimal mark: . or ,")]
Encoding = Annotated[str | None, _reading("Such as cp1251.")]
HeaderRows = Annotated[int | None, _reading("The lines above the data, title included.")]
ArrayName = Annotated[str | None, _reading("The array or variable to model, in a file of several.")]
TableName = Annotated[
    str | None, _reading("The sheet or section to model, or its number in the file.")
]
KeepZeros = Annotated[bool, _reading("A point at 0 or -1 is no gap.", "--keep-zeros")]
Seed = Annotated[int | None, fitting("0 unless given.")]


def make_job(given: dict[str, Any]) -> "Job":
    """From a command's arguments, by name."""
    from mcae_jax.files.document import ReadOptions
    from mcae_jax.files.job import Job

    read = {f.name: given[f.name] for f in fields(ReadOptions) if given.get(f.name) is not None}
    options: dict = {name: tuple(v) if isinstance(v, list) else v for name, v in read.items()}
    job = {name: given[name] for name in ("force", "model", "save_model")}
    sources, out = given["source"], given["out"]
    several = len(sources) > 1 or (out.endswith(("/", os.sep)) and sources[0].is_file())
    return Job(sources, Path(out), ReadOptions(**options), several=several, **job)
