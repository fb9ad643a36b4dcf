"""Settings for the tests and the docstring examples."""

import gc
import os
from unittest import mock

import jax
import pytest

from pacjax import cli

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_numpy_rank_promotion", "raise")
# Tracing makes many long-lived objects, which the collector would scan again and again.
gc.set_threshold(100_000, 50, 100)
# Most of a test's time is compilation, which these halve on the oldest JAX. The newest always runs
# as a user's does, and so does the oldest with XLA_FLAGS set to nothing.
if jax.__version_info__[:2] == (0, 10):
    os.environ.setdefault(
        "XLA_FLAGS",
        "--xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1 "
        "--xla_backend_optimization_level=1 --xla_llvm_disable_expensive_passes=true",
    )


def pytest_configure(config):
    """Share compiled programs between workers, subprocesses and runs, apart from the user's own."""
    settings = {
        "jax_compilation_cache_dir": str(config.rootpath / ".pytest_cache" / "jax"),
        "jax_persistent_cache_min_compile_time_secs": 0,
    }
    for name, value in settings.items():
        os.environ[name.upper()] = str(value)
        jax.config.update(name, value)


@pytest.fixture(autouse=True, scope="session")
def _private_cache(tmp_path_factory):
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True, scope="session")
def _repeatable():
    """A test that gives no seed gets 0 from the system."""
    with mock.patch("secrets.randbits", return_value=0):
        yield


@pytest.fixture
def run(capsys, monkeypatch):
    """Run a command line, and return its status, its output and its errors."""
    monkeypatch.setenv("COLUMNS", "200")

    def command(line):
        status = cli.main(line.split())
        return status, *capsys.readouterr()

    return command
