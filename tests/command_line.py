"""Running the commands in this process."""

import csv

from typer.testing import CliRunner

import inae_jax.commands.cli
import mcae_jax.commands.cli


def mcae(*arguments):
    return CliRunner().invoke(
        mcae_jax.commands.cli.app, list(map(str, arguments)), catch_exceptions=False
    )


def inae(*arguments):
    return CliRunner().invoke(
        inae_jax.commands.cli.app, list(map(str, arguments)), catch_exceptions=False
    )


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def read_csv(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def assert_refused(result, cause):
    assert result.exit_code == 1
    (line,) = result.stderr.splitlines()
    assert cause in line
