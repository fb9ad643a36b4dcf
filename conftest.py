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
# Most of a test's time is compilation, so programs are compiled with few optimisations, unless a
# test is marked `optimised`. With XLA_FLAGS set, even to nothing, all is compiled as a user's is.
COMPILES_QUICKLY = "XLA_FLAGS" not in os.environ or "PACJAX_QUICK_FLAGS" in os.environ
if COMPILES_QUICKLY and jax.__version_info__[:2] == (0, 10):
    os.environ["XLA_FLAGS"] = os.environ["PACJAX_QUICK_FLAGS"] = (
        "--xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1 "
        "--xla_backend_optimization_level=1 --xla_llvm_disable_expensive_passes=true"
    )


def pytest_runtest_setup(item):
    is_quick = COMPILES_QUICKLY and not item.get_closest_marker("optimised")
    jax.config.update("jax_disable_most_optimizations", is_quick)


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
