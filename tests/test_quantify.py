"""Intervals against failure probabilities that are known in closed form."""

import json
import re
import signal
from dataclasses import replace
from pathlib import Path

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import onnx
import pytest
from scipy import special, stats

import pacjax
from pacjax import _random, properties
from pacjax.certificates import CertificateWarning
from pacjax.certificates._quantify import draws
from pacjax.certificates._quantify.record import conclude
from pacjax.distributions import mixture, normal, product, truncated_normal, uniform

X, Y = properties.inputs(2), properties.outputs(2)
SMALL = {"boxes": 200, "samples": 5000, "seed": 0}


def diamond(x):
    """|x0| + |x1| through ReLUs, and x0 itself."""
    return jnp.stack([(jax.nn.relu(x) + jax.nn.relu(-x)).sum(), x[0]])


def within(radius, lower=(-1, -1), upper=(1, 1)):
    return properties.unsafe(Y[0] <= radius, lower, upper)


def assert_encloses(found, truth, proved_width, width):
    assert found.proved_lower <= found.risk_lower <= truth <= found.risk_upper <= found.proved_upper
    assert found.proved_upper - found.proved_lower < proved_width
    assert found.risk_upper - found.risk_lower < width


NORMAL = truncated_normal([0, 0], 0.1, lower=-1, upper=1)
# Turned by 45 degrees, the diamond is a square. The normal's cut tails are under 1e-22.
IN_A_NORMAL_DIAMOND = special.erf(0.15 / 0.1 / 2) ** 2
KNOWN = {
    "uniform": (within(0.7), None, 2 * 0.7**2 / 4),
    "normal": (within(0.15), NORMAL, IN_A_NORMAL_DIAMOND),
    "untruncated normal": (within(0.15), normal([0, 0], 0.1), IN_A_NORMAL_DIAMOND),
    "constant feature": (within(0.7, (-1, 0.3), (1, 0.3)), None, 0.4),
    "overlapping boxes": (within(0.7, upper=(0.5, 1)) | within(0.7, (-0.5, -1)), None, 0.245),
    "beyond the property": (within(0.7, (0, 0)), uniform([-0.25, 0], [1, 1]), 0.245 / 1.25),
    "mixture with an atom": (
        within(0.15),
        mixture(
            [NORMAL, uniform([0, 0], [0, 0]), product(uniform(-1, 1), uniform(0, 0))], [2, 1, 1]
        ),
        (2 * IN_A_NORMAL_DIAMOND + 1 + 0.15) / 4,
    ),
    "strict": (properties.unsafe(~(Y[0] >= 0.7), [-1, -1], [1, 1]), None, 0.245),
    "constraints on the inputs": (
        properties.unsafe((X[0] + X[1] <= 1) & (Y[1] >= 0.5) & (Y[0] > 3 * X[1]), 0, 1),
        None,
        1 / 8 - 1 / 48,  # a triangle, less its part above x0 = 2 x1
    ),
    "and, or": (
        properties.unsafe((Y[0] <= 0.7) & (Y[1] >= 0.2) | (Y[0] >= 1.6), [-1, -1], [1, 1]),
        None,
        (0.5**2 + 2 * 0.4**2) / 4,
    ),
}


# Each of these has arrays of other shapes, and so a compilation of its own.
SLOW = ("overlapping boxes", "constraints on the inputs", "and, or")


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name in SLOW)) for name in KNOWN]
)
def test_known_probabilities(name):
    unsafe, distribution, truth = KNOWN[name]
    found = pacjax.quantify(diamond, unsafe, distribution, delta=1e-3, **SMALL)
    assert_encloses(found, truth, proved_width=0.03, width=0.002)
    plain = found.comparisons[0]
    assert plain.risk_lower <= truth <= plain.risk_upper
    assert found.counterexamples
    for example in found.counterexamples:
        assert unsafe.fails(example.x, diamond(np.array(example.x)))


@pytest.fixture(scope="module")
def found():
    return pacjax.quantify(diamond, within(0.7), **SMALL)


def test_the_interval_against_its_formula(found):
    n, failures = found.draws.n, found.draws.sure
    rates = (
        stats.beta.ppf(0.025, failures, n - failures + 1),
        stats.beta.isf(0.025, failures + 1, n - failures),
    )
    expected = found.mass_unsafe + found.mass_undecided * np.array(rates)
    sampled = conclude(replace(found, share_lower=0.0, share_upper=1.0))
    np.testing.assert_allclose([sampled.risk_lower, sampled.risk_upper], expected, rtol=1e-9)
    shares = np.array([found.share_lower, found.share_upper])
    expected = expected.clip(*(found.mass_unsafe + found.mass_undecided * shares))
    np.testing.assert_allclose([found.risk_lower, found.risk_upper], expected, rtol=1e-9)
    assert (n, found.draws.possible, len(found.regions.box)) == (5000, failures, 200)
    assert found == pacjax.quantify(diamond, within(0.7), **SMALL)


def test_what_is_proved_of_each_point_is_true(found):
    x = np.random.default_rng(0).uniform(-1, 1, (100_000, 2))
    status, fails = found.status(x), abs(x).sum(axis=1) <= 0.7
    assert fails[status == "unsafe"].all()
    assert not fails[status == "safe"].any()
    for name, mass in (("unsafe", found.mass_unsafe), ("undecided", found.mass_undecided)):
        assert stats.binomtest((status == name).sum(), len(x), mass).pvalue > 0.001
    assert found.status([3, 0]) == "outside"


@pytest.mark.parametrize("name", ["uniform", "normal", "mixture with an atom"])
def test_the_certain_interval_holds_at_every_budget_and_beats_the_boxes(name):
    unsafe, distribution, truth = KNOWN[name]
    found = pacjax.quantify(diamond, unsafe, distribution, boxes=300, samples=0)
    assert max(found.curves["proved_lower"]) <= truth <= min(found.curves["proved_upper"])
    assert found.proved_upper - found.proved_lower < found.mass_undecided / 10


def test_one_step_gives_the_mass_of_a_half_space():
    # The model is linear here, and fails in a triangle.
    found = pacjax.quantify(diamond, within(0.7, (0.1, 0.1)), boxes=1, samples=0)
    assert_encloses(found, 0.5**2 / 2 / 0.9**2, proved_width=1e-6, width=1e-6)


def test_the_far_tail_of_a_normal_is_never_called_impossible():
    inputs = normal([0, 0], 0.001)
    far = pacjax.quantify(
        diamond, properties.unsafe(Y[0] >= 1.9, [-1, -1], [1, 1]), inputs, **SMALL
    )
    assert 0 < far.proved_upper < 1e-200
    safe = pacjax.quantify(diamond, within(-0.01, (-0.001, -1)), inputs, **SMALL)
    assert "exactly 0" in str(safe)
    assert "boxes hold at least 0.841344 of it" in safe.assumptions[-1]  # Phi(1)


@pytest.mark.parametrize(
    ("inputs", "held"),
    [
        (None, None),
        (uniform([-1, 0], [1, 0]), None),
        (uniform([-1, -1], [3, 1]), "0.499999"),
        (truncated_normal([0, 0], 0.01, lower=-2, upper=2), "0.999999"),
    ],
)
def test_the_assumptions_say_when_the_boxes_hold_less_than_all(inputs, held):
    halves = within(0.7, upper=(0, 1)) | within(0.7, (0, -1))
    found = pacjax.quantify(diamond, halves, inputs, boxes=0, samples=0)
    said = re.search(r"boxes hold at least (\S+) of it", " ".join(found.assumptions))
    assert (said and said[1]) == held


def test_the_default_seed_is_fresh_and_recorded(monkeypatch):
    from_the_system = iter([11, 12])
    monkeypatch.setattr("secrets.randbits", lambda _: next(from_the_system))
    first, second = (pacjax.quantify(diamond, within(0.7), boxes=0, samples=0) for _ in range(2))
    assert (first.seed, second.seed) == (11, 12)
    assert first == pacjax.quantify(diamond, within(0.7), boxes=0, samples=0, seed=first.seed)


@pytest.mark.slow
def test_an_image_with_a_hundred_classes():
    weights, bias = np.zeros((100, 3072)), np.r_[0, -1536 - 4 * 16, np.full(98, -1)]
    weights[1] = 1  # so it fails four deviations above the pixels' mean sum
    wrong = properties.unsafe(properties.misclassified(0, 100), np.zeros(3072), np.ones(3072))
    found = pacjax.quantify(
        lambda x: weights @ x + bias, wrong, boxes=1, samples=10, seed=0, method="split"
    )
    assert 0.9 * stats.norm.sf(4) < found.proved_upper < 1.1 * np.exp(-8)


@pytest.mark.slow
def test_among_many_inputs_the_one_that_makes_the_bounds_loose_is_halved():
    def model(x):
        # The bounds have no slope along x[70], and all of their looseness is due to it.
        return (diamond(x[70:71])[0] + x[:70].sum() / 1000)[None]

    unsafe = properties.unsafe(properties.outputs(1)[0] >= 0.99, -np.ones(80), np.ones(80))
    found = pacjax.quantify(model, unsafe, boxes=1, samples=0, method="split")
    assert found.regions.axis.tolist() == [70]


@pytest.mark.slow
def test_the_sampled_interval_misses_at_most_delta_of_the_time():
    graph, budget = pacjax.verify.trace(diamond, np.zeros(2)), {"boxes": 3, "samples": 200}
    runs = [pacjax.quantify(graph, within(0.7), delta=0.3, seed=s, **budget) for s in range(40)]
    misses = sum(not run.risk_lower <= 0.245 <= run.risk_upper for run in runs)
    # An exact interval misses nearly delta of the time, so allow for the repeats' own noise.
    assert stats.binom.sf(misses - 1, 40, 0.3) > 0.01


def test_a_safe_model_fails_with_a_probability_of_exactly_zero():
    found = pacjax.quantify(diamond, within(-0.01), seconds=30)
    assert (found.risk_upper, found.proved_upper, found.counterexamples) == (0, 0, ())
    assert "exactly 0" in str(found)


@pytest.mark.slow
def test_overflow_counts_against_both_sides():
    def model(x):
        return jnp.stack([jax.nn.relu(x[0]), jax.nn.relu(x[1]) * 1e300 * 1e300])

    unsafe = properties.unsafe(Y[1] - Y[0] <= 0, [-1, -1], [1, 1])
    with pytest.warns(CertificateWarning, match="too close to call"):
        found = pacjax.quantify(model, unsafe, **SMALL)
    assert found.risk_lower <= 0.5 <= found.risk_upper
    assert found.draws.sure < found.draws.possible


def test_an_interval_that_has_closed_gets_no_warning():
    found = pacjax.quantify(diamond, properties.unsafe(Y[1] >= 0.7, [0, 0], [1, 0]), **SMALL)
    assert found.proved_upper - found.proved_lower < 1e-12
    assert found.draws.possible > found.draws.sure
    assert found.warnings == ()


def test_the_draws_owe_nothing_to_the_words_of_a_progress_bar(found, monkeypatch):
    monkeypatch.setattr(draws, "_STAGES", dict.fromkeys(draws._STAGES, "Drawing"))
    assert pacjax.quantify(diamond, within(0.7), **SMALL) == found
    # NumPy's own generator has made its floats in the same way so far.
    ours, numpy = _random.uniform(np.random.PCG64(1), (9, 2)), np.random.default_rng(1)
    np.testing.assert_array_equal(ours, numpy.random((9, 2)))


def test_a_linear_bound_near_overflow_cuts_nothing():
    huge = properties.unsafe(1e307 * Y[1] <= 0.9e307, [0, 0], [1, 1])
    found = pacjax.quantify(diamond, huge, **SMALL)
    assert found.proved_lower <= 0.9 <= found.proved_upper


@pytest.mark.slow
def test_a_run_s_own_rounding_does_not_decide():
    def model(x):
        # In real arithmetic this is x. In floating point it is 0.
        return (x + 2.0**60) - 2.0**60

    unsafe = properties.unsafe(Y[0] >= 0.5, [0, 0], [1, 1])
    found = pacjax.quantify(model, unsafe, arithmetic="real", **SMALL)
    assert_encloses(found, 0.5, proved_width=1e-9, width=1e-9)
    assert (found.plain_draws.sure, found.plain_draws.possible) == (0, 5000)
    with pytest.warns(pacjax.certificates.CertificateWarning, match="In real arithmetic"):
        assert pacjax.quantify(model, unsafe, **SMALL).risk_lower == 0


def logits(x):
    return jnp.stack([diamond(x.ravel())[0], 0 * x[0, 0], x[0, 1]])


def on_a_grid(condition, head):
    """The failing share of the square, by the midpoint rule and SciPy's own softmax."""
    x = np.stack(np.meshgrid(*[(np.arange(1000) + 0.5) / 500 - 1] * 2)).reshape(2, -1)
    return condition(x, head(np.stack([abs(x).sum(axis=0), 0 * x[0], x[1]]), axis=0)).mean()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("in_logs", "condition"),
    [
        (False, lambda x, p: (p[0] <= 0.55) & (p[2] > p[1]) | (-3 * p[1] > -0.3)),
        (False, lambda x, p: (p[0] + 2 * p[1] <= 1) & (p[2] >= x[0]) & (p[0] >= 0)),
        (True, lambda x, q: (2 * q[0] <= -1.2) & (q[2] >= q[1]) | (q[0] + q[1] < -2.5)),
    ],
)
def test_behind_a_softmax(in_logs, condition):
    ours, head = (getattr(m, "log_" * in_logs + "softmax") for m in (jax.nn, special))
    unsafe = properties.unsafe(condition(X, properties.outputs(3)), [-1, -1], 1)
    found = pacjax.quantify(
        lambda x: ours(logits(x)), unsafe, shape=(1, 2), method="split", **SMALL
    )
    truth, grid_error = on_a_grid(condition, head), 2e-4
    assert 0.05 < truth < 0.95
    assert found.proved_lower - grid_error <= truth <= found.proved_upper + grid_error
    assert found.proved_upper - found.proved_lower < 0.005
    assert found.counterexamples


@pytest.mark.slow
def test_a_limit_on_one_of_two_probabilities_is_linear_and_is_not_rounded():
    def model(x):
        return jax.nn.softmax(jnp.stack([jax.nn.relu(x[0]) - x[1], 0 * x[0]]))

    def bounds(condition, bias):
        unsafe = properties.unsafe(condition, [-1, bias], [1, bias])
        found = pacjax.quantify(
            model, unsafe, boxes=50, samples=0, method="split", arithmetic="real"
        )
        return found.proved_lower, found.proved_upper

    assert bounds(Y[0] >= special.expit(0.2), 0) == pytest.approx((0.4, 0.4))
    assert bounds(Y[0] <= 0.5, 0) == pytest.approx((0.5, 0.5))
    assert bounds(Y[0] < 0.5, 0) == (0, 0)
    # The float nearest to log 3 is above it, so the plateau is no tie, and is not below 3/4.
    with mpmath.workprec(200):
        assert mpmath.mpf(np.log(3)) > mpmath.log(3)
    assert bounds(Y[0] <= 0.75, -np.log(3))[0] == 0


@pytest.fixture
def usual_ctrl_c():
    """A job that a shell put in the background starts with Ctrl-C ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.usefixtures("usual_ctrl_c")
@pytest.mark.parametrize(("stage", "count"), [("Splitting", 100_000), ("Sampling the", 0)])
def test_ctrl_c_leaves_a_valid_result(stage, count):
    pressed = []

    def press(name, done, total):
        if name.startswith(stage) and not pressed:
            pressed.append(signal.raise_signal(signal.SIGINT))

    with pytest.warns(CertificateWarning, match="interrupted"):
        found = pacjax.quantify(
            diamond, within(0.7), boxes=300, samples=10**6, seed=0, progress=press
        )
    assert found.risk_lower <= 0.245 <= found.risk_upper
    assert (found.draws.n, "interrupted" in found.warnings[0]) == (count, True)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def failures(certificate, model=diamond):
    return [f.name for f in pacjax.check(certificate, model) if f.status == "failed"]


def test_a_check_proves_every_step_again(found):
    assert failures(found) == []
    assert failures(replace(found, risk_upper=0.245)) == ["bound"]
    assert failures(replace(found, proved_lower=found.proved_lower + 1e-13)) == ["bound"]
    assert failures(conclude(replace(found, mass_unsafe=0.1))) == ["masses"]
    fewer = replace(found.draws, sure=1000, possible=1000)
    assert failures(conclude(replace(found, draws=fewer))) == ["samples"]

    for kind in (0, 1):
        cuts = found.regions.cuts.copy()
        cuts[-1, :, kind:] = 0
        assert "regions" in failures(replace(found, regions=found.regions._replace(cuts=cuts)))
    # Halves that overlap cut nothing away wrongly, but would count their mass twice.
    cuts = found.regions.cuts.copy()
    cuts[-1, :, :, 0], cuts[-1, :, :, 1] = 0, 255
    assert "regions" in failures(replace(found, regions=found.regions._replace(cuts=cuts)))
    twice = found.regions._replace(box=found.regions.box.clip(max=100))
    assert failures(replace(found, regions=twice)) == ["inputs"]


def test_a_check_proves_the_shares_again():
    found = pacjax.quantify(diamond, within(0.7, (-0.9, -0.8)), boxes=2, samples=0)
    share = (2 * 0.7**2 / 1.9 / 1.8 - found.mass_unsafe) / found.mass_undecided
    assert found.share_lower < share - 0.01 < share + 0.01 < found.share_upper
    for false in ({"share_upper": share - 0.001}, {"share_lower": share + 0.001}):
        assert failures(conclude(replace(found, **false))) == ["masses"]
    # Better relaxations might have given these, which are true, and take further splitting.
    true = replace(found, share_lower=share - 0.001, share_upper=share + 0.001)
    assert failures(conclude(true)) == []


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"delta": 1}, "delta must be in"),
        ({"method": "crown"}, "method must be 'auto', 'split' or 'polytope'"),
        ({"method": "polytope", "distribution": mixture([NORMAL] * 17, [1] * 17)}, "16 cells"),
        ({"boxes": -1}, "boxes must be a whole number"),
        ({"samples": 0.5}, "samples must be a whole number"),
        ({"seconds": np.nan}, "seconds must be a number"),
        ({"unsafe": within(1, [0] * 3, [1] * 3), "shape": (2,)}, "the property has 3 and 2"),
        ({"distribution": uniform(0, 1)}, "has 1 features"),
        ({"distribution": uniform([1, 1], [2, 2])}, "no mass in the property's input boxes"),
        ({"distribution": uniform([0, 0], [255, 255])}, r"at most 1\.538e-05 of.*units"),
        ({"distribution": normal([1, 1], 0.1)}, r"at most 0\.2501 of.*truncate"),
        ({"unsafe": within(1) | within(1, (0, 5), (1, 5))}, "give a distribution"),
    ],
)
def test_bad_input(change, message):
    with pytest.raises(ValueError, match=message):
        pacjax.quantify(diamond, **{"unsafe": within(0.7)} | change)


@pytest.mark.slow
def test_the_command(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    network = """<ir_version: 10, opset_import: ["": 18]>
    net (float[1, 2] x) => (float[1, 1] y) { z = Abs(x) y = ReduceSum(z) }"""
    onnx.save(onnx.parser.parse_model(network), "model.onnx")
    text = "(declare-const X_0 Real)(declare-const X_1 Real)(declare-const Y_0 Real)"
    text += "(assert (and (>= X_0 -1) (<= X_0 1) (>= X_1 -1) (<= X_1 1) (<= Y_0 0.15)))"
    Path("near.vnnlib").write_text(text)
    Path("normal.json").write_text('{"components": [{"mean": 0, "std": 0.1}]}')
    Path("limits.json").write_text('{"components": [{"lower": -0.5, "upper": 0.5}]}')
    Path("twice.json").write_text('{"components": [{"mean": 0, "std": 0.1, "std": 9}]}')

    line = "quantify model.onnx near.vnnlib --boxes 300 --samples 1e4 --seed 0"
    by_flags = json.loads(run(f"{line} --normal X_0=0,0.1 --normal 1=0,0.1 --json")[1])
    assert by_flags["risk_lower"] <= IN_A_NORMAL_DIAMOND <= by_flags["risk_upper"]
    status, out, _ = run(f"{line} --distribution normal.json --out out --target 0.1")
    assert (status, "Counterexamples" in out) == (1, True)
    assert pacjax.load_certificate("out").risk_upper == by_flags["risk_upper"]
    assert Path("out/report.html").read_text("utf-8").count("<img") == 2
    square = json.loads(run(f"{line} --distribution limits.json --json")[1])
    assert square["distribution"]["components"][0]["upper"] == [0.5, 0.5]
    whole = '{"components": [{"mean": 0, "std": 0.1, "lower": "-inf", "upper": "inf"}]}'
    Path("whole.json").write_text(whole)
    assert "x1 normal(0, 0.1)." in run(f"{line} --distribution whole.json --out whole")[1]
    assert run("check whole")[0] == 0
    status, _, err = run(f"{line} --method crown")
    assert (status, "polytope" in err) == (2, True)
    assert (
        json.loads(run(f"{line} --method split --json")[1])["source"]["choices"]["method"]
        == "split"
    )

    assert run("check out")[0] == 0
    Path("near.vnnlib").write_text(text.replace("0.15", "0.2"))
    assert "FAILED: property." in run("check out")[1]
    Path("near.vnnlib").unlink()
    Path("moved.vnnlib").write_text(text)
    statuses = [run(f"check out {flags}")[0] for flags in ("", "--strict")]
    assert [*statuses, run("check out --strict --property moved.vnnlib")[0]] == [0, 1, 0]
    Path("near.vnnlib").write_text(text)
    Path("null.json").write_text("null")
    for flags, message in [
        ("--distribution null.json", "must hold a JSON object"),
        ("--normal X_2=0,1", "cannot use --normal"),
        ("--distribution near.vnnlib", "near.vnnlib is not valid JSON"),
        ("--distribution twice.json", "the key 'std' stands 2 times"),
    ]:
        status, _, err = run(f"{line} {flags}")
        assert (status, message in err) == (2, True)
