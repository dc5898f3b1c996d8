"""What every command does around its work, in a process of its own."""

import os
import signal
import stat
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it sets XDG_CACHE_HOME")

COMPILES = """
import jax
from mcae_jax.commands import app

app.LEAST_COMPILE_SECONDS = 0
with app.one_line_errors():
    print(jax.jit(abs)(-7))
"""
# Key stretching stands for a long compilation: one call that answers no signal.
STUCK = """
import hashlib, pathlib, sys, types
from mcae_jax.commands.cli import app
from mcae_jax.storage.atomic import locked, replacing

def run(job, *_):
    with locked(job.out, replaced=True), replacing(job.out) as draft:
        draft.write_text("new")
        print("stuck", flush=True)
        hashlib.pbkdf2_hmac("sha256", b"", b"", 2**31 - 1)

sys.modules["mcae_jax.commands.denoise.command"] = types.SimpleNamespace(run=run)
sys.modules["mcae_jax.commands.denoise.findings"] = types.SimpleNamespace(Request=lambda *_: None)
app(["denoise", "in.csv", "-o", sys.argv[1], "--force"])
"""
# An exception in a finaliser is dropped, as it is in JAX's callback for the garbage collector.
DROPS_CTRL_C = """
import signal, sys, time, types
from mcae_jax.commands.cli import app

class Garbage:
    def __del__(self):
        signal.raise_signal(signal.SIGINT)
        time.sleep(0.1)

class Importing(types.ModuleType):
    @property
    def run(self):
        Garbage()
        return lambda *_: None

    benchmark = run
    BenchmarkSettings = None

signal.signal(signal.SIGINT, signal.default_int_handler)
for name in "commands.denoise.command", "commands.benchmark":
    sys.modules[f"mcae_jax.{name}"] = Importing(name)
app(sys.argv[1:])
"""


def compile_with(cache_home, **variables):
    usual = {name: value for name, value in os.environ.items() if "CACHE" not in name}
    variables = usual | {"XDG_CACHE_HOME": str(cache_home)} | variables
    done = subprocess.run([sys.executable, "-c", COMPILES], env=variables, capture_output=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"7\n", b"")


def test_compiled_programs_are_kept_privately_and_a_damaged_one_does_no_harm(tmp_path):
    compile_with(tmp_path)
    (entry,) = (tmp_path / "mcae-jax").glob("jit_abs*-cache")
    assert stat.S_IMODE(entry.parent.stat().st_mode) == 0o700
    entry.write_bytes(b"damaged")
    compile_with(tmp_path)


def test_a_write_that_was_cut_off_does_not_block_the_cache(tmp_path):
    (folder := tmp_path / "mcae-jax").mkdir()
    (folder / "jit_other-0-cache").write_bytes(b"half")
    compile_with(tmp_path)
    assert list(folder.glob("jit_abs*-cache"))


def test_a_cache_that_is_named_or_cannot_be_made_is_left_alone(tmp_path):
    compile_with(tmp_path, JAX_COMPILATION_CACHE_DIR=str(tmp_path / "named"))
    assert not (tmp_path / "mcae-jax").exists()
    (tmp_path / "file").touch()
    compile_with(tmp_path / "file")


@pytest.mark.parametrize("arguments", ["denoise in.csv -o out.csv", "benchmark --out out"])
def test_ctrl_c_during_the_imports_is_not_lost(tmp_path, arguments):
    command = [sys.executable, "-c", DROPS_CTRL_C, *arguments.split()]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True)
    assert done.returncode == 128 + signal.SIGINT


def test_sigterm_ends_a_long_call_and_leaves_no_draft_or_lock(tmp_path):
    (out := tmp_path / "out.csv").write_text("old")
    with subprocess.Popen([sys.executable, "-c", STUCK, out], stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline() == b"stuck\n"
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(0.3)
            process.terminate()
            assert process.wait(20) == 128 + signal.SIGTERM
        finally:
            process.kill()
    assert (list(tmp_path.iterdir()), out.read_text()) == ([out], "old")
