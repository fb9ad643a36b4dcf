"""Time limits. Work is made to hang or told to stop, so that no test depends on its own speed."""

import itertools
import threading
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats
from test_quantify import diamond, failures, within

import pacjax
from pacjax import properties
from pacjax._branching import sampling, search
from pacjax._deadline import Deadline, OutOfTimeError, work_is_abandoned
from pacjax.certificates import CertificateWarning
from pacjax.certificates._quantify import draws, stages


@pytest.fixture
def hang():
    released = threading.Event()
    yield lambda *_: released.wait()
    released.set()


def test_a_call_that_hangs_is_left_behind(hang):
    with pytest.raises(OutOfTimeError):
        Deadline(0.2).run(hang)
    assert work_is_abandoned()


@pytest.mark.parametrize("x64", [False, True])
def test_a_call_keeps_the_precision_and_passes_errors_on(x64):
    with jax.enable_x64(x64):
        assert Deadline(600).run(jnp.zeros, 1).dtype == (np.float64 if x64 else np.float32)
    with pytest.raises(ZeroDivisionError):
        Deadline(600).run(divmod, 1, 0)


def test_quantify_samples_if_the_splitting_is_never_compiled(hang, monkeypatch):
    monkeypatch.setattr(search, "_on_boxes", hang)
    with pytest.warns(
        CertificateWarning, match="time ran out while compiling or running the split"
    ):
        found = pacjax.quantify(diamond, within(0.7), seconds=0.5, samples=5000, seed=0)
    assert (len(found.regions.box), found.proved_lower, found.draws.n) == (0, 0, 5000)
    assert 0.22 < found.risk_lower <= 0.245 <= found.risk_upper < 0.27


@pytest.mark.filterwarnings("ignore::pacjax.certificates.CertificateWarning")
@pytest.mark.parametrize(("batches", "kept", "share"), [(7, 6, 0.02 / 9), (99, 20, 0.98)])
def test_a_sample_that_is_cut_short_ends_at_a_checkpoint(monkeypatch, batches, kept, share):
    size, usual = 2**15, draws.Sampler.undecided

    def undecided(self, partition, n, _):
        calls = itertools.count()
        return usual(self, partition, n, Deadline(stop=lambda: next(calls) >= batches))

    with monkeypatch.context() as patch:
        patch.setattr(draws.Sampler, "undecided", undecided)
        patch.setattr(draws.Sampler, "rate", lambda *_: 1e9)
        patch.setattr(stages, "LARGEST_SAMPLE", 20 * size)
        patch.setattr(stages, "MOST_PLAIN", 0)
        found = pacjax.quantify(diamond, within(0.7), boxes=0, seconds=600, seed=0)
    k, n = found.draws.sure, found.draws.n
    assert (n, found.delta_share) == (kept * size, pytest.approx(share))
    exact = stats.binomtest(k, n).proportion_ci(1 - 0.05 * share)
    np.testing.assert_allclose([found.risk_lower, found.risk_upper], exact, rtol=1e-8)
    assert failures(found) == []


@pytest.mark.slow
@pytest.mark.parametrize("tied", [False, True])
def test_a_short_limit_compiles_one_method_for_its_draws_unless_they_tie(monkeypatch, tied):
    """An inactive neuron's large weights leave a plain run in doubt of every draw."""
    used, usual = set(), sampling._by_bounds

    def noting(method, *rest):
        used.update([method] * (len(rest[-1]) > 1))
        return usual(method, *rest)

    monkeypatch.setattr(sampling, "_by_bounds", noting)
    # With the time limit, but none of its dependence on the clock.
    monkeypatch.setattr(sampling, "by_time_limit", lambda *_: "least")

    def model(x):
        return np.float32(1e4) * jax.nn.relu(x - 100) + (jax.nn.relu(x) if tied else x)

    (y,) = properties.outputs(1)
    unsafe = properties.unsafe(y <= 0, [-0.01], [0.03])
    found = pacjax.quantify(model, unsafe, boxes=0, samples=20_000, seed=0, arithmetic="float32")
    assert used == ({"crown-ibp", "crown"} if tied else {"crown-ibp"})
    assert 0.23 < found.risk_lower < 0.25 < found.risk_upper < 0.27
    monkeypatch.undo()
    assert failures(found, model) == []


def test_a_trial_leaves_compiling_out_of_the_rate(monkeypatch):
    clock, waits = [0.0], [50.0]

    def batches(_, where, n, name):
        clock[0] += n / 1e5 + (waits.pop() if waits else 0)
        yield from [(n, 0, 0, None)] * where

    monkeypatch.setattr(draws, "time", SimpleNamespace(monotonic=lambda: clock[0]))
    monkeypatch.setattr(draws.Sampler, "_batch_counts", batches)
    sampler = object.__new__(draws.Sampler)
    assert sampler.rate(True, 1, Deadline()) == pytest.approx(1e5)
    assert clock[0] < 53
    assert sampler.rate(False, 1, Deadline()) == 0
