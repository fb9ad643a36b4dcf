"""Settings for the tests and the docstring examples."""

import os

import jax
import pytest

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_numpy_rank_promotion", "raise")
# The command line would otherwise leave compiled programs in the user's cache, or use them.
jax.config.update("jax_enable_compilation_cache", False)


@pytest.fixture(autouse=True, scope="session")
def _private_cache(tmp_path_factory):
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))
