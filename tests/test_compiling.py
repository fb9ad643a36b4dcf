"""The effort of compiling is chosen for each program, and changes no setting and no result."""

import jax
import numpy as np
import pytest
from scipy import special

from pacjax import _compiling, bounds
from pacjax._deadline import Deadline


@pytest.mark.optimised
@pytest.mark.slow
def test_few_cases_and_many_are_as_accurate():
    before, errors = dict(jax.config.values), np.arange(17.0)
    exact = special.betainccinv(errors + 1, 300 - errors, 0.01)
    for count in (16, 17):
        excess = bounds.clopper_pearson(errors[:count], 300, 0.01) / exact[:count] - 1
        assert ((excess >= 0) & (excess < 1e-9)).all()
    assert jax.config.values == before


def test_within_a_transformation_the_effort_is_the_caller_s():
    asked = []
    square = _compiling.jit(lambda x: x * x, lambda x: asked.append(x) or "least")
    assert square(3.0) == 9
    assert jax.jit(square)(4.0) == 16
    assert jax.grad(square)(5.0) == 10
    assert jax.vmap(square)(np.arange(3)).tolist() == [0, 1, 4]
    assert asked == [3.0]


def test_only_a_short_time_limit_lowers_the_effort():
    efforts = [Deadline(limit).run(_compiling.by_time_limit) for limit in (10, 60, np.inf)]
    assert efforts == ["least", "full", "full"]
