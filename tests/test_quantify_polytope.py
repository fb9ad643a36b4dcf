"""`quantify` with many inputs, against probabilities that are known in closed form."""

import json
from dataclasses import replace

import jax
import numpy as np
import pytest
from scipy import special, stats

import pacjax
from pacjax import properties
from pacjax.certificates import Draws
from pacjax.certificates._quantify.record import conclude
from pacjax.distributions import mixture, normal, product, truncated_normal, uniform
from pacjax.distributions.internal import kept_mass, moments

N, Y = 16, properties.outputs(2)
ONES, Q = np.ones(N), stats.norm.sf
STANDARD = normal(0 * ONES, 1)


def sums(x):
    """Of each half of the inputs. For standard normal ones, each has a deviation of 1."""
    return x.reshape(2, -1).sum(axis=1) / np.sqrt(np.float32(8))


def folded(x):
    return jax.nn.relu(sums(x)) + jax.nn.relu(-sums(x))


def either(limit, lower=-50 * ONES, upper=50 * ONES):
    """The second clause needs two constraints, of which one is likely."""
    return properties.unsafe((Y[0] >= limit) | (Y[1] >= limit) & (Y[0] >= 0), lower, upper)


def failures(certificate, model):
    return [f.name for f in pacjax.check(certificate, model) if f.status == "failed"]


def test_the_moments_of_cut_normals_against_scipy():
    a, b = np.array([0, -1, 5, -np.inf, 0.3]), np.array([np.inf, 2, 6, -20, 0.31])
    d = truncated_normal(1, 2, lower=1 + 2 * a, upper=1 + 2 * b)
    mean, error, spread = moments(d, 0, d.lower[0].clip(-99), d.upper[0].clip(max=99))
    law = stats.truncnorm(a, b, 1, 2)
    assert (abs(mean - law.mean()) <= error).all()
    assert (error < 1e-8).all()
    assert (law.std() <= spread).all()
    least, most = kept_mass(truncated_normal(0, 1, lower=[0, -1], upper=[np.inf, 1]), 0)
    assert most - 1e-12 < least < special.erf(0.5**0.5) / 2 < most


@pytest.mark.slow
def test_a_normal_s_tail_is_bounded_and_sampled():
    def run(unsafe, inputs, samples=16_000, seed=0, **options):
        return pacjax.quantify(
            graph, unsafe, inputs, method="polytope", samples=samples, seed=seed, **options
        )

    graph, truth = (
        pacjax.verify.trace(sums, np.zeros(N, np.float32), arithmetic="real"),
        Q(6) + Q(6) * (0.5 - Q(6)),
    )
    found = run(either(6), STANDARD, delta=1e-3)
    # The model's own constant is in float32.
    assert found.proved_upper == pytest.approx(2 * Q(6), rel=1e-4)
    assert 0.97 * truth < found.risk_lower < truth < found.risk_upper < 1.03 * truth
    assert (found.draws.n, found.outside_draws.n, len(found.counterexamples)) == (0, 16_000, 5)
    runs = [run(either(6), STANDARD, 500, delta=0.3, seed=seed) for seed in range(20)]
    misses = sum(not r.risk_lower <= truth <= r.risk_upper for r in runs)
    assert misses <= stats.binom.isf(1e-3, 20, 0.3)

    # Cutting x0 at its mean doubles what a box that holds half of the uncut normal gives.
    lower = np.r_[0, -50 * ONES[1:]]
    t = np.linspace(0, 12, 12_001)
    first = np.trapezoid(stats.norm.pdf(t) * Q((6 * 8**0.5 - t) / 7**0.5), t)
    second = np.trapezoid(stats.norm.pdf(t) * Q(-t / 7**0.5), t)
    half = first + Q(6) * (second - first)
    cut = truncated_normal(0, 1, lower=lower, upper=np.inf)
    for inputs, truth in ((STANDARD, half), (cut, 2 * half)):
        part = run(either(6, lower), inputs, delta=1e-3)
        assert 0.95 * truth < part.risk_lower < truth < part.risk_upper < 1.05 * truth

    both = run(either(6), mixture([STANDARD, normal(0 * ONES, 1.2)], [3, 1]), 0)
    assert both.proved_upper == pytest.approx(1.5 * Q(6) + 0.5 * Q(5), rel=1e-4)
    assert 0 < run(either(6), normal(0 * ONES, 1e-3)).proved_upper < 1e-250


@pytest.mark.slow
def test_laws_that_are_not_normal():
    def bound(inputs, limit, lower=-50 * ONES):
        unsafe = either(limit / 8**0.5, lower)
        return pacjax.quantify(sums, unsafe, inputs, method="polytope", samples=0).proved_upper

    # Each sum of eight uniforms is over 7 with probability 1 / 8!.
    truth, flat = 2 / 40320 - 1 / 40320**2, uniform(0 * ONES, ONES)
    assert truth < bound(flat, 7) == pytest.approx(2 * 1.35 * Q(3 * 1.5**0.5), rel=1e-4)
    wider = uniform(np.r_[-0.5, 0 * ONES[1:]], ONES)
    assert bound(wider, 7, 0 * ONES) == pytest.approx(bound(flat, 7) / 1.5, rel=1e-6)

    # Half-normals: truncation keeps 2^-16, and the mean is far from the normal's.
    halves, x = truncated_normal(0 * ONES, 1, lower=0, upper=np.inf), np.random.default_rng(0)
    sampled = (abs(x.normal(size=(200_000, 2, 8))).sum(axis=2) >= 12).any(axis=1).mean()
    chernoff = 2 * np.exp(-((12 - 8 * (2 / np.pi) ** 0.5) ** 2) / 16)
    assert sampled < chernoff < bound(halves, 12) < 1.01 * chernoff
    mixed = product(uniform(-ONES[:8], ONES[:8]), normal(np.zeros(8), 0.5))
    chernoff = np.exp(-36 * 3 / 16) + np.exp(-36 / 4)
    assert chernoff < bound(mixed, 6) < 1.01 * chernoff


@pytest.mark.slow
def test_a_network_is_bounded_by_default_saved_and_checked(tmp_path):
    # Each output is |N(6, 1)|, and its ReLUs' kinks are only six deviations away.
    inputs, limit = normal(ONES * 6 / 8**0.5, 1), 11
    found = pacjax.quantify(
        folded, either(limit), inputs, boxes=1, samples=4000, delta=1e-3, seed=0
    )
    truth = 1 - (1 - Q(5) - Q(17)) ** 2
    assert 0.9 * truth < found.risk_lower < truth <= found.risk_upper < 1.1 * truth
    assert found.proved_upper < 10 * truth
    (tmp_path / "found.json").write_text(json.dumps(found.to_dict()))
    assert pacjax.load_certificate(tmp_path / "found.json") == found

    assert failures(found, folded) == []
    hits = found.outside_draws
    for change, name in [
        ({"polytope_upper": found.polytope_upper * 0.999}, "cells"),
        ({"polytope_z": (0.5,)}, "cells"),
        ({"polytope_z": ()}, "cells"),
        ({"outside_lower": found.outside_lower * 1.001}, "cells"),
        ({"outside_upper": found.outside_upper * 0.999}, "cells"),
        ({"outside_rest": 0.0}, "cells"),
        ({"outside_draws": Draws(hits.n, hits.sure - 1, hits.sure - 1)}, "samples"),
        ({"all_safe": True}, "cells"),
    ]:
        assert name in failures(conclude(replace(found, **change)), folded), change


@pytest.mark.slow
def test_a_box_that_alpha_crown_verifies_is_exactly_safe():
    def tent(x):
        return 2 * jax.nn.relu(x).sum(keepdims=True) - x.sum(keepdims=True)

    # It is Σ |x|. CROWN's slopes of 1 give Σ x, and only slopes near 1/2 show that it is over -1.
    unsafe = properties.unsafe(properties.outputs(1)[0] <= -1, -0.9 * ONES[:8], ONES[:8])
    budget = {"boxes": 1, "samples": 0}
    assert pacjax.quantify(tent, unsafe, method="split", **budget).proved_upper > 0
    found = pacjax.quantify(tent, unsafe, **budget)
    assert (found.risk_upper, found.status(np.zeros(8))) == (0, "safe")
    assert "exactly 0" in str(found)
    assert failures(found, tent) == []
