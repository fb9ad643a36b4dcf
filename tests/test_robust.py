"""The robust error rate: its bound, its plan, its radius, and training on it."""

import json
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import optimize, special, stats

import pacjax
from networks import mlp, points_in, random_layers, reference_bounds
from onnx_graphs import save, single
from pacjax import audit, bounds, planning, regions, verify
from pacjax.certificates import CertificateWarning


def by_definition(e, n, m, pool, delta=0.05, share=0):
    """Buehler's limit over a grid of error rates, from every outcome's statistic, in SciPy."""
    errors, hits = np.arange(n + 1)[:, None], np.arange(pool + 1)[None]
    q, p = errors / n, hits / pool
    upper = np.where(errors < n, stats.beta.isf(delta, errors + 1, np.maximum(n - errors, 1)), 1)
    lower = np.where(hits > 0, stats.beta.ppf(delta, np.maximum(hits, 1), pool - hits + 1), 0)
    statistic = 1 - p * (1 - q) + np.hypot(p * (upper - q), (1 - q) * (p - lower))
    as_good = (statistic <= statistic[e, m]).astype(float)

    tail, level = share * delta / 2, delta * (1 - share)
    least = stats.beta.ppf(tail, m, pool - m + 1)
    most = stats.beta.isf(tail, m + 1, pool - m) if m < pool else 1

    def risk(rate):
        by_hits = stats.binom.pmf(errors[:, 0], n, rate) @ as_good
        excess = lambda mass: by_hits @ stats.binom.pmf(hits[0], pool, mass) - level  # noqa: E731
        if excess(most) <= 0:
            return 0
        return 1 - (least if excess(least) > 0 else optimize.brentq(excess, least, most)) * (
            1 - rate
        )

    return max(map(risk, np.linspace(0, min(2 * statistic[e, m], 1), 200)))


@pytest.mark.optimised
@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_the_bound_is_never_under_its_definition_and_close_to_it(dtype):
    known = {(0, 300, 7650, 10_000): 0.24535, (2, 300, 9480, 10_000): 0.07199}
    known |= {case: by_definition(*case) for case in [(5, 100, 900, 1000), (3, 12, 30, 40)]}
    known[0, 200, 500, 500] = by_definition(0, 200, 500, 500)
    for (e, n, m, pool), least in known.items():
        found = bounds.robust_risk(*dtype([e, n, m, pool, 0.05]))
        gap = least - (1 - m / pool * (1 - e / n))
        assert least - 5e-6 <= found <= least + 0.04 * gap
    for case in [(5, 100, 900, 1000), (0, 60, 1500, 2000)]:
        found, least = (
            bounds.robust_risk(*dtype([*case, 0.05]), mass_share=0.01),
            by_definition(*case, share=0.01),
        )
        assert least <= found <= least + 1e-3


def robust_risk(n, pool, delta, share):
    # One outcome at a time, so that every size shares one compiled program.
    return np.vectorize(
        lambda e, m: float(bounds.robust_risk(e, n, m, pool, delta, mass_share=share))
    )


@pytest.mark.optimised
@pytest.mark.parametrize(
    ("n", "pool", "delta", "share"),
    [
        (4, 15, 0.05, 0),
        (1, 6, 0.7, 0.01),
        (3, 40, 0.2, 0.2),
        (8, 20, 0.05, 0),
        (6, 200, 0.05, 0.01),
    ],
)
@pytest.mark.slow
def test_the_bound_misses_at_most_delta_of_the_time(n, pool, delta, share):
    worst = audit.robust_worst_case(robust_risk(n, pool, delta, share), n, n_pool=pool)
    assert 0.6 * delta < worst.probability <= delta


def test_an_audit_of_the_plain_estimate():
    def estimate(errors, hits):
        return 1 - hits / 3 * (1 - errors / 2)

    # Under 1 - 0.9 * 0.9 is only the outcome with no error and every hit.
    found = audit.robust_miss_probability(estimate, 2, 0.1, mass=[0.9, 1], n_pool=3)
    np.testing.assert_allclose(found, [0.81 * 0.729, 0.81])
    assert audit.robust_worst_case(estimate, 2, n_pool=3).probability == 1


@pytest.mark.optimised
def test_edges_of_the_bound():
    for case in [(0, 0, 5, 10), (7, 7, 5, 10), (0, 7, 0, 10)]:
        assert bounds.robust_risk(*case, 0.05) == 1
    # With the mass as good as known, it is Clopper-Pearson's limit.
    assert 0 <= bounds.robust_risk(0, 300, 1e12, 1e12, 0.05) - (1 - 0.05 ** (1 / 300)) < 2e-4
    assert bounds.robust_risk(0, 300, 10, 10.9, 0.05) >= bounds.robust_risk(0, 300, 10, 11, 0.05)
    with pytest.raises(ValueError, match="hits"):
        bounds.robust_risk(0, 10, 11, 10, 0.05)


@pytest.mark.slow
@pytest.mark.optimised
def test_the_bound_s_gradients_follow_its_trend():
    point, steps = np.array([20.0, 300, 7000, 10_000, 0.05]), [10, 60, 300, 300, 0.02]
    slopes = jax.grad(bounds.robust_risk, range(5))(*point)
    for slope, step in zip(slopes, np.diag(steps), strict=True):
        ends = bounds.robust_risk(*np.stack([point - step, point + step], axis=1))
        assert float(slope) == pytest.approx(float(ends[1] - ends[0]) / (2 * step.sum()), rel=0.2)
    expected = planning.expected_robust(300, 10_000, 0.7, 0.05, risk_inside=20 / 300)
    assert expected == pytest.approx(float(bounds.robust_risk(*point)), abs=2e-3)


def sign(x):
    return jnp.stack([-x[0], x[0]])


RANDOM = np.random.default_rng(0)
X = RANDOM.uniform(-1, 1, (4000, 2))
Y = ((X[:, 0] > 0) ^ (RANDOM.random(4000) < 0.01)).astype(int)


def by_the_protocol(errors, hits):
    return float(bounds.robust_risk(errors, 300, hits, 4000, 0.04975, mass_share=0.0005 / 0.04975))


def not_passed(*given, **data):
    return {f.name: f.status for f in pacjax.check(*given, **data) if f.status != "passed"}


@pytest.fixture(scope="module")
def plan():
    return pacjax.robust(sign, X, n_labels=300, radius=0.2, method="crown", seed=1)


@pytest.mark.optimised
def test_the_counts_are_the_pool_s_and_only_stable_rows_are_labelled(plan):
    c, stable = plan.certify(Y[plan.rows]), abs(X[:, 0]) > 0.2
    errors = ((X[:, 0] > 0) != Y)[plan.rows].sum()
    assert (c.hits, c.broken, c.errors, plan.radius) == (stable.sum(), (~stable).sum(), errors, 0.2)
    assert (len(set(plan.rows)), stable[plan.rows].all()) == (300, True)
    assert c.risk_upper == pytest.approx(by_the_protocol(errors, c.hits))
    for limit, count in ((c.mass_lower, c.hits), (c.risk_lower, c.broken)):
        assert limit == pytest.approx(stats.beta.ppf(0.05 / 200, count, 4001 - count))
    assert c.risk_lower < 0.208 < c.risk_upper < c.comparisons[0].risk_upper
    assert c.worth > 900
    for attack in c.attacks:
        assert abs(np.subtract(attack.x, attack.changed)).max() <= 0.2
        assert (attack.x[0] > 0, attack.changed[0] > 0) == (attack.before, attack.after)


@pytest.mark.optimised
def test_a_check_counts_again(plan, tmp_path):
    pacjax.io.save_plan(plan, tmp_path / "plan")
    c = pacjax.io.load_plan(tmp_path / "plan").certify(Y[plan.rows])
    pacjax.save_certificate(c, tmp_path / "c", bundle={"model": sign, "pool": X})
    assert pacjax.load_certificate(tmp_path / "c") == c
    assert not_passed(c, sign, pool=X) == {"labels": "unchecked"}
    assert not_passed(replace(c, risk_upper=0.2), sign, pool=X)["bound"] == "failed"
    assert not_passed(replace(c, of_class=1), sign, pool=X)["bound"] == "failed"
    swapped = {"classes": (1, 0), "picks": tuple(1 - pick for pick in c.picks)}
    far = {"attacks": (replace(c.attacks[0], changed=(-c.attacks[0].x[0], 5.0)),)}
    for change in ({"radius": 0.21}, {"hits": c.hits + 1, "broken": 0}, {"seed": 2}, swapped, far):
        assert not_passed(replace(c, **change)._conclude(), sign, pool=X)["pool"] == "failed"
    fewer = replace(c, rows=c.rows[1:], picks=c.picks[1:], labels=c.labels[1:])
    assert not_passed(fewer, sign, pool=X)["bound"] == "failed"


@pytest.mark.optimised
def test_labels_that_the_pool_has_no_stable_rows_for_count_as_errors():
    few = pacjax.robust(sign, X, n_labels=300, radius=0.95, method="crown")
    c = few.certify(Y[few.rows])
    assert len(few.rows) == c.hits < 300
    assert c.risk_upper == pytest.approx(by_the_protocol(c.errors + 300 - c.hits, c.hits))


@pytest.mark.slow
@pytest.mark.optimised
def test_a_large_budget_is_cut_to_the_stable_rows_or_labels_them_all():
    large = pacjax.robust(sign, X, n_labels=3000, radius=0.4, method="crown")
    c = large.certify(Y[large.rows])
    assert (c.n_pool, c.n_set_aside) == (3200, 800)
    assert 1500 < c.n_labels == len(c.rows) <= c.hits
    whole = pacjax.robust(sign, X, n_labels=4000, radius=0.4, method="crown")
    c, lost = whole.certify(Y[whole.rows]), ((abs(X[:, 0]) <= 0.4) | ((X[:, 0] > 0) != Y)).sum()
    assert c.risk_upper == pytest.approx(stats.beta.isf(0.0495, lost + 1, 4000 - lost))
    labelled = pacjax.certify_robust(sign, (X, Y), radius=0.4, method="crown")
    assert (labelled.risk_upper, labelled.broken) == (c.risk_upper, lost)


@pytest.mark.slow
@pytest.mark.optimised
def test_whole_certificates_hold_and_meet_their_target_at_nearly_the_best_radius():
    """The true robust error rate at the radius r is 1 - 0.99 (1 - r)."""
    outcomes = []
    for seed in range(60):
        rng = np.random.default_rng(seed)
        x = rng.uniform(-1, 1, (6000, 2))
        x[2000:] = x[2000:][np.argsort(x[2000:, 0])]  # a sorted pool must do no harm
        y = (x[:, 0] > 0) ^ (rng.random(6000) < 0.01)
        options = {"design": (x[:2000], y[:2000]), "delta": 0.2, "method": "crown", "seed": seed}
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("warnings.warn", lambda *_, **__: None)
            plan = pacjax.robust(sign, x[2000:], n_labels=300, target=0.25, **options)
        c = plan.certify(y[2000:][plan.rows])
        truth = 1 - 0.99 * (1 - plan.radius)
        outcomes.append((c.risk_lower <= truth <= c.risk_upper, c.risk_upper <= 0.25, plan.radius))
    holds, met, radius = np.mean(outcomes, axis=0)
    assert (holds >= 0.7, 0.8 <= met < 1, 0.2 < radius < 0.225) == (True,) * 3


@pytest.mark.slow
@pytest.mark.optimised
@pytest.mark.parametrize("norm", [2, np.inf])
def test_each_stage_proves_more_and_nothing_that_is_proved_can_be_broken(norm):
    network, x = mlp(random_layers(3, (2, 16, 16, 3))), (X[:400] + 1) / 2
    model = lambda x: network(4 * x - 2) - network(np.zeros(2))  # noqa: E731
    y = np.asarray(jax.vmap(model)(x)).argmax(axis=1)
    options = {"radius": 0.08, "norm": norm, "domain": (0, 1)}
    found = [
        pacjax.certify_robust(model, (x, y), method=m, **options) for m in ("ibp", "alpha-crown")
    ]
    grid = np.stack(np.meshgrid(*[np.linspace(0, 1, 201)] * 2), axis=-1).reshape(-1, 2)
    classes = np.asarray(jax.vmap(model)(grid)).argmax(axis=1)
    near = np.linalg.norm(x[:, None] - grid[None], norm, axis=2) <= 0.08
    broken = (near & (classes[None] != y[:, None])).any(axis=1).sum()
    assert 0 < 0.9 * broken <= found[1].broken <= 400 - found[1].hits < 400 - found[0].hits
    assert broken <= 400 - found[1].hits < 1.5 * broken


@pytest.mark.slow
def test_with_every_label_the_target_is_certified_at_the_largest_radius():
    c = pacjax.certify_robust(sign, (X, Y), target=0.1, method="crown")
    allowed = stats.binom.ppf(0.0495, 4000, 0.1).astype(int) - 1
    largest = np.sort(np.where((X[:, 0] > 0) == Y, abs(X[:, 0]), 0))[allowed]
    assert (c.risk_upper, 0.994 * largest <= c.radius < largest) == (0.1, True)
    assert pacjax.check(c, sign, test=(X, Y)).complete
    with pytest.raises(ValueError, match="no radius meets"):
        pacjax.certify_robust(sign, (X, Y), target=0.005, method="crown")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "give a radius, or a target"),
        ({"radius": -1}, "radius must be above 0"),
        ({"target": 5}, "target must be above 0 and under 1"),
        ({"radius": 0.1, "norm": 1}, "norm must be 2 or inf"),
        ({"radius": 0.1, "domain": (0, 1)}, "must lie in the domain"),
        ({"radius": 8.0}, "no row is proved stable .* own units"),
        ({"radius": [0.1, 0.2]}, "radius must be one number"),
        ({"radius": 0.1, "domain": 1}, "domain must be a pair"),
        ({"radius": 0.1, "domain": ([-1] * 3, 1)}, "domain has the shape"),
        ({"radius": 0.1, "design": X}, "are the design rows"),
        ({"radius": 0.1, "design": [X[:30], Y[:30]]}, "100% of the design rows are also pool"),
        ({"radius": 0.1, "pool": np.tile(X[:40], (100, 1))}, "stands 100 times over"),
        ({"radius": 0.1, "model": jnp.sort}, "cannot verify the primitive 'sort'"),
        pytest.param({"target": 0.005}, "no radius should meet", marks=pytest.mark.slow),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(ValueError, match=message):
        pacjax.robust(**{"model": sign, "pool": X, "n_labels": 300, "method": "crown"} | options)


@pytest.mark.optimised
def test_a_target_that_will_be_missed_is_known_before_any_label():
    with pytest.warns(CertificateWarning, match="misses the target"):
        pacjax.robust(sign, X, n_labels=300, radius=0.2, target=0.2, method="crown")


@pytest.mark.slow
@pytest.mark.optimised
def test_the_command_from_a_pool_to_a_strict_check(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(single("MatMul", [1, 2], [[-1.0, 1], [0, 0]]), tmp_path)
    np.savetxt("pool.csv", X, delimiter=",", header="a,b", comments="")
    names = np.array(["low", "high"])
    first = "robust model.onnx --pool pool.csv --classes low,high --budget 200 --method crown"
    assert run(f"{first} --target 0.001 --out none")[0] == 1
    status, out, _ = run(f"{first} --target 0.3 --domain -1 1 --out plan")
    assert (status, "The target of 0.3 allows" in " ".join(out.split())) == (0, True)
    rows, sheet = pacjax.io.load_plan("plan").rows, tmp_path / "plan" / "labels.csv"
    blank = sheet.read_text("utf-8-sig").splitlines()
    for folder, labels, status in (("met", X[rows, 0] > 0, 0), ("missed", X[rows, 0] > 0.5, 1)):
        place = blank[0].split(",").index("label")
        cells = [line.split(",") for line in blank]
        for line, label in zip(cells[1:], names[labels.astype(int)], strict=True):
            line[place] = label
        sheet.write_text("\n".join(map(",".join, cells)))
        found = run(f"robust --labels plan/labels.csv --bundle --out {folder} --json")
        assert (found[0], json.loads(found[1])["arithmetic"]) == (status, "float32")
        assert run(f"check {folder} --strict")[0] == 0
    assert (tmp_path / "met" / "report.html").read_text().count("<img") == 2

    np.savetxt("test.csv", np.c_[X, Y], "%.9g", ",", header="a,b,label", comments="")
    assert run("robust model.onnx --test test.csv --radius 0.1 --norm 2 --bundle --out all")[0] == 0
    assert run("check all --strict")[0] == 0


@pytest.mark.slow
def test_margins_for_each_class_are_those_of_the_papers_matrices():
    layers, lower = random_layers(0), np.linspace(-1, 1, 4)
    rows = np.eye(3)[1] - np.eye(3)
    folded = [*layers[:-1], tuple(rows @ part for part in layers[-1])]
    expected = {
        m: reference_bounds(folded, lower, lower + 0.3, m == "crown")[0] for m in ("ibp", "crown")
    }
    found = {
        m: verify.margins(mlp(layers), lower, lower + 0.3, 1, method=m)
        for m in (*expected, "crown-ibp")
    }
    for method in expected:
        np.testing.assert_allclose(found[method], expected[method], atol=1e-11)
    scores = np.asarray(jax.vmap(mlp(layers))(points_in(lower, lower + 0.3))) @ rows.T
    assert (found["ibp"] <= found["crown-ibp"]).all()
    assert (found["crown-ibp"] <= scores.min(axis=0)).all()
    assert found["ibp"].sum() < found["crown-ibp"].sum()


def test_the_loss_is_cross_entropy_at_0_and_has_the_gradient_of_its_differences():
    layers, x = random_layers(0), np.linspace(-1, 1, 4)

    @jax.jit
    def loss(scale, radius):
        return verify.robust_loss(mlp(jax.tree.map(lambda w: scale * w, layers)), x, 2, radius)

    assert loss(1.0, 0.0) == pytest.approx(-special.log_softmax(mlp(layers)(x))[2])
    slopes = jax.grad(loss, (0, 1))(1.0, 0.2)
    steps = (loss(1 + a, 0.2 + b) - loss(1 - a, 0.2 - b) for a, b in 1e-6 * np.eye(2))
    np.testing.assert_allclose(slopes, np.array([*steps]) / 2e-6, rtol=1e-6)


@pytest.mark.slow
@pytest.mark.optimised
def test_training_on_the_loss_makes_a_network_verifiable():
    x = X[abs(abs(X[:, 0]) - abs(X[:, 1])) > 0.3][:512]
    y, adam = (abs(x[:, 0]) > abs(x[:, 1])).astype(int), optax.adam(0.02)

    @jax.jit
    def train(radius):
        def step(carry, i):
            def loss(layers):
                one = lambda x, y: verify.robust_loss(mlp(layers), x, y, radius * rising(i))  # noqa: E731
                return jax.vmap(one)(x, y).mean()

            updates, state = adam.update(jax.grad(loss)(carry[0]), carry[1])
            return (optax.apply_updates(carry[0], updates), state), None

        layers, rising = random_layers(0, (2, 24, 24, 2)), verify.robust_schedule(1, 400)
        layers = jax.lax.scan(step, (layers, adam.init(layers)), jnp.arange(400))[0][0]
        margin = lambda x, y: verify.margin(mlp(layers), x - 0.1, x + 0.1, y, method="ibp")  # noqa: E731
        return (jax.vmap(margin)(x, y) > 0).mean()

    assert train(0.0) < 0.9 < 0.97 < train(0.1)


def test_cubes_that_hold_nothing_point_here():
    with pytest.warns(UserWarning, match=r"No verified cube .* pacjax\.robust"):
        chosen = regions.select_radius(sign, [[1.0, 0]], [1], [[1.0, 5]], [1], max_radius=1)
    assert chosen.mass == 0
