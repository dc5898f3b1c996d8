import jax
import pytest
import sklearn  # noqa: F401  It loads the thread pools that are limited below.
from threadpoolctl import threadpool_limits

# The tests run side by side, and idle BLAS threads would spin against each other.
threadpool_limits(1)
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 4)
# Compiling takes most of the time. The demo test runs optimised, in a process of its own.
jax.config.update("jax_disable_most_optimizations", True)


@pytest.fixture(scope="module")
def long_training():
    """Optimised code on one device, for tests that train for longer than they compile."""
    jax.config.update("jax_disable_most_optimizations", False)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("mcae_jax.denoiser.fit.usual_workers", lambda: 1)
        yield
    jax.config.update("jax_disable_most_optimizations", True)


@pytest.fixture
def float64():
    with jax.enable_x64():
        yield


@pytest.fixture
def no_rank_promotion():
    with jax.numpy_rank_promotion("raise"):
        yield
