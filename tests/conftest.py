import gc
import os
import sys

import jax
import pytest
import sklearn  # noqa: F401  It loads the thread pools that are limited below.
from shapes import enforce_shapes
from threadpoolctl import threadpool_limits

if sys.version_info < (3, 15):  # There, jaxtyping 0.3.11's import hook raises a TypeError.
    enforce_shapes()
else:  # These write their files with h5py, PyTables or ezc3d, which setup.cfg leaves out there.
    names = "array_files", "formats", "rare_files", "round_trip"
    collect_ignore = [f"files/test_{name}.py" for name in names]

# The tests run side by side, and idle BLAS threads would spin against each other.
threadpool_limits(1)
gc.set_threshold(100_000)  # Tracing makes many objects, and full collections walk JAX's caches.

QUICK_COMPILING = "--xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1"
OTHER_PATH = jax.make_user_context(False)
SLOW_FILES = (
    "test_scikit_learn.py",
    "test_denoise.py",
    "test_experiment.py",
    "test_train.py",
    "test_estimator.py",
    "test_hosts.py",
    "test_documentation.py",
    "test_sharding.py",
    "test_shipped.py",
)


def pytest_addoption(parser):
    parser.addoption("--accelerator", action="store_true", help="use the device that JAX finds")


def pytest_configure(config):
    if config.getoption("accelerator"):  # With the precision that users get.
        return
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", 4)
    # Compiling takes most of the time. The demo test runs optimised, in a process of its own.
    jax.config.update("jax_disable_most_optimizations", True)
    # These flags halve the compiling, but XLA aborts on a retired one.
    if jax.__version_info__ < (0, 11):
        os.environ["XLA_FLAGS"] = f"{QUICK_COMPILING} {os.environ.get('XLA_FLAGS', '')}"


def pytest_collection_modifyitems(items):
    """Slow files go first, so that neither worker waits for the other at the end."""
    items.sort(key=lambda item: item.path.name not in SLOW_FILES)


@pytest.fixture(scope="session", autouse=True)
def little_compiling(tmp_path_factory):
    """Each worker thread would compile for its own device. The demo test has several."""
    own = tmp_path_factory.getbasetemp()
    shared = own.parent if "PYTEST_XDIST_WORKER" in os.environ else own
    jax.config.update("jax_compilation_cache_dir", str(shared / "compiled"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
    with pytest.MonkeyPatch.context() as patch:
        # Or a command in a process of its own would keep its cache in the home folder.
        patch.setenv("JAX_COMPILATION_CACHE_DIR", str(shared / "compiled"))
        for module in "denoiser.fit", "commands.experiments.runner":
            patch.setattr(f"mcae_jax.{module}.usual_workers", lambda: 1)
        yield


@pytest.fixture(scope="module")
def long_training():
    """Optimised code, for tests that train for longer than they compile."""
    jax.config.update("jax_disable_most_optimizations", False)
    yield
    jax.config.update("jax_disable_most_optimizations", True)


@pytest.fixture
def nnx():
    """Flax's NNX leans on JAX's internals, and can fail to import for a while after a release."""
    return pytest.importorskip("flax.nnx", exc_type=ImportError)


@pytest.fixture
def float64():
    if jax.default_backend() == "tpu":
        pytest.skip("a TPU has no float64")
    with jax.enable_x64():
        yield


@pytest.fixture
def no_rank_promotion():
    with jax.numpy_rank_promotion("raise"):
        yield


@pytest.fixture
def four_devices():
    if jax.device_count() != 4:
        pytest.skip("it needs four devices")


@pytest.fixture(params=["own path", "accelerator's path"])
def each_path(request, monkeypatch):
    """A CPU runs the test a second time with the code that a GPU or a TPU would get."""
    if request.param == "own path":
        yield
        return
    if jax.default_backend() != "cpu":
        pytest.skip("that is this device's own path")
    monkeypatch.setattr(jax.lax, "platform_dependent", lambda *args, cpu, default: default(*args))
    from inae_jax.graph import neighbours  # Not before the shapes are enforced.

    monkeypatch.setattr(neighbours, "CPU_BLOCKS", neighbours.ACCELERATOR_BLOCKS)
    # Traces are cached by the context, so neither path gets the other's.
    with OTHER_PATH(True):
        yield
