"""Settings for the tests and the docstring examples."""

import gc
import os

import jax
import pytest

from pacjax import cli

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_numpy_rank_promotion", "raise")
# The command line would otherwise leave compiled programs in the user's cache, or use them.
jax.config.update("jax_enable_compilation_cache", False)
# Tracing makes many long-lived objects, which the collector would scan again and again.
gc.set_threshold(100_000, 50, 100)


@pytest.fixture(autouse=True, scope="session")
def _private_cache(tmp_path_factory):
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def run(capsys, monkeypatch):
    """Run a command line, and return its status, its output and its errors."""
    monkeypatch.setenv("COLUMNS", "200")

    def command(line):
        status = cli.main(line.split())
        return status, *capsys.readouterr()

    return command
