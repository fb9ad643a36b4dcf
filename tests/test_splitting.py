"""Splitting neurons, against a MIP and real runs; and its saved proofs, whole and tampered with."""

import json
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize

import pacjax
from networks import mlp, points_in, random_layers
from onnx_graphs import graph, node, save
from pacjax import properties, verify
from pacjax._branching import NeuronSearch, Problem, refuted_by
from pacjax._branching.lemmas import both_sides
from pacjax.certificates._base import digest
from pacjax.verify import Interval
from pacjax.verify.internal import Condenser
from random_graphs import SHAPE, attacked_range, random_network

SIZES = (32, 8, 8, 2)
LOWER, UPPER = -np.ones(32) / 2, np.ones(32) / 2
Y = properties.outputs(2)


def highest(layers, rows, slope=0.0):
    """The most that the least of rows · y can be, for leaky ReLUs, by HiGHS's branch and cut."""
    n, hidden = len(LOWER), sum(len(bias) for _, bias in layers[:-1])
    # The variables are the inputs, each neuron's positive part, whether it is on, and the answer.
    x, positive, on, answer = np.split(np.eye(n + 2 * hidden + 1), [n, n + hidden, n + 2 * hidden])
    value, offset, reach, at, limits = x, np.zeros(n), UPPER, 0, []
    for weights, bias in layers[:-1]:
        z, shift, reach = weights @ value, weights @ offset + bias, abs(weights) @ reach + abs(bias)
        p, switch = positive[at : at + len(bias)], reach[:, None] * on[at : at + len(bias)]
        limits += [(p - z, shift, np.inf), (p, 0, np.inf), (p - switch, -np.inf, 0)]
        limits += [(p - z + switch, -np.inf, shift + reach)]
        value, offset, at = slope * z + (1 - slope) * p, slope * shift, at + len(bias)
    weights, bias = (rows @ part for part in layers[-1])
    limits += [(answer - weights @ value, -np.inf, weights @ offset + bias), (x, LOWER, UPPER)]
    found = optimize.milp(
        -answer[0],
        constraints=[*limits, (on, 0, 1)],
        integrality=on.sum(axis=0),
        bounds=(-np.inf, np.inf),
        options={"mip_rel_gap": 0},
    )
    return -found.fun


def searched(model, unsafe, arithmetic="own", most=np.inf, shape=None):
    """The search at its end. A check of its lemmas must refute just what it did."""
    traced = verify.trace(model, np.zeros(shape or unsafe.n_inputs), arithmetic=arithmetic)
    network, constraints, _, roots, _ = Problem.by_case(traced, unsafe)
    box = Interval(roots.lower[0], roots.upper[0])
    search = NeuronSearch(network, box, constraints, roots.applies[0])
    any(search.taken > most for _ in search.steps())
    assert (
        refuted_by(search.lemmas, network, box, constraints, lambda *_: None) != search.left
    ).all()
    return search


def above(level, count=1):
    return properties.unsafe((Y[0] >= level) & (Y[count - 1] >= level), LOWER, UPPER)


@pytest.mark.parametrize(
    ("slope", "count", "seeds"),
    [
        (0, 1, range(2)),
        pytest.param(0, 1, range(2, 12), marks=pytest.mark.slow),
        pytest.param(0, 2, range(2), marks=pytest.mark.slow),
        pytest.param(0.2, 1, range(3), marks=pytest.mark.slow),
        pytest.param(-1, 2, range(2), marks=pytest.mark.slow),
    ],
)
def test_it_is_complete_and_turns_at_the_true_maximum(slope, count, seeds):
    activation = {0: jax.nn.relu, -1: jnp.abs}.get(slope, lambda x: jax.nn.leaky_relu(x, slope))
    for seed in seeds:
        layers = random_layers(seed, SIZES)
        model, top = mlp(layers, activation), highest(layers, np.eye(2)[:count], slope)
        assert not searched(model, above(top + 1e-4, count)).left.any()
        failed = searched(model, unsafe := above(top - 1e-4, count))
        assert failed.left.all()
        x = failed.points[0].clip(LOWER, UPPER)
        assert unsafe.fails(x, np.asarray(model(x)))


def test_any_multipliers_give_a_bound_that_holds_in_its_subproblem():
    layers, rng = random_layers(1, SIZES), np.random.default_rng(0)
    rows = np.array([[1.0, -1]])
    net = Condenser(verify.trace(mlp(layers), LOWER), Interval(LOWER, UPPER), rows, np.zeros(1))
    x = np.r_[points_in(LOWER, UPPER), rng.choice([-0.5, 0.5], (20_000, 32))]
    operands = []
    for layer, (weights, bias) in enumerate(layers[:-1]):
        kept, z = net.unstable(layer), x @ weights.T + bias
        net.keep(layer, kept, net.forms(layer, both_sides(kept)))
        x, operands = z.clip(min=0), [*operands, z[:, kept]]
    t, y = np.hstack(operands), (x @ layers[-1][0].T + layers[-1][1]) @ rows[0]

    sides = np.int8(np.sign(t[:200]) * (rng.random(t[:200].shape) < 0.4))
    goals = net.forms(net.last, np.zeros(200, int))
    least = np.array([y[(t * one >= 0).all(axis=1)].min() for one in sides])
    for slopes in (rng.random(sides.shape) / 4, rng.normal(size=sides.shape)):
        found = net.system.lower_bounds(goals, sides, slopes)
        assert (np.isfinite(found) & (found <= least)).all()
    # With every neuron split and no betas, the bound is the least of that linear piece in the box.
    signs, x = np.int8(np.sign(t[:1])), points_in(LOWER, UPPER)[0]
    level, slope = jax.value_and_grad(lambda x: rows[0] @ mlp(layers)(x))(x)
    (found,) = net.system.lower_bounds(goals.select(slice(1)), signs, 0.0 * signs)
    assert 0 <= level - slope @ x - abs(slope) @ UPPER - found < 1e-10


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(5))
def test_nothing_that_a_run_reaches_is_refuted_in_any_kind_of_network(seed):
    inner = random_network(seed)
    lower = np.random.default_rng(seed).normal(size=SHAPE)

    def model(x):
        return jnp.clip(inner(jax.nn.relu(x) - x / 4), -0.5, 2).sum(keepdims=False)[None]

    _, top = attacked_range(model, lower, lower + 0.3)
    unsafe = properties.unsafe(
        properties.outputs(1)[0] >= float(top[0]), lower.ravel(), lower.ravel() + 0.3
    )
    assert searched(model, unsafe, most=2000, shape=SHAPE).left.all()


@pytest.mark.slow
def test_what_rounding_in_float32_can_reach_is_not_refuted():
    def model(x):
        """0 in real arithmetic. In float32 the sum loses x[0], and so the result is x[0]."""
        lost = jax.nn.relu(x[0] + 2.0**25 * x[1]) - 2.0**25 * x[1]
        return jnp.stack([jax.nn.relu(x[0]) - jax.nn.relu(lost)] * 2)

    assert model(np.float32([1, 1]))[0] == 1
    unsafe = properties.unsafe(Y[0] >= 0.5, [-1, 1], [1, 1])
    assert not searched(model, unsafe, "real").left.any()
    assert searched(model, unsafe, "float32").left.all()


def test_the_search_ends_at_its_limit_on_memory(monkeypatch):
    monkeypatch.setattr("pacjax._branching.subproblems.MOST_BYTES", 2000)
    layers = random_layers(0, SIZES)
    search = searched(mlp(layers), above(highest(layers, np.eye(2)[:1]) + 1e-4))
    assert (search.is_full, search.left.all(), search.taken < 1000) == (True,) * 3


@pytest.fixture(scope="module")
def proved():
    layers = random_layers(0, SIZES)
    top = highest(layers, np.eye(2)[:1])
    return pacjax.prove(mlp(layers), above(top + 0.01), seconds=600), mlp(layers), top


def failures(verdict, model, **arrays):
    regions = verdict.regions._replace(**arrays)
    changed = replace(
        verdict, regions=regions, hashes=verdict.hashes | {"regions": digest(*regions)}
    )
    return [found.name for found in pacjax.check(changed, model) if found.status != "passed"]


def test_a_proof_is_saved_and_checked_without_the_search(proved, tmp_path, monkeypatch):
    verdict, model, _ = proved
    assert (verdict.verdict, verdict.method, verdict.risk_upper) == ("unsat", "neuron splitting", 0)
    pacjax.save_certificate(verdict, tmp_path / "proof")
    opened = pacjax.load_certificate(tmp_path / "proof")
    assert opened == verdict
    monkeypatch.delattr("pacjax._branching.multipliers._ascend")
    assert pacjax.check(opened, model).complete


def test_a_proof_with_any_leaf_removed_fails(proved):
    verdict, model, _ = proved
    proof, table = verdict.regions, verdict.regions.lemmas.copy()
    count, width = table[-1, 5], table[-1, 6] // table[-1, 5]
    table[-1, 5:] -= [1, width]
    assert count > 1
    for i in range(1, min(count, 8) + 1):
        slopes = np.delete(proof.slopes, len(proof.slopes) - i * width + np.arange(width))
        cut = {"leaves": np.delete(proof.leaves, -i), "slopes": slopes, "lemmas": table}
        assert failures(verdict, model, **cut) == ["regions"]


def test_a_proof_of_something_else_fails(proved):
    (verdict, model, top), proof = proved, proved[0].regions
    assert failures(replace(verdict, unsafe=above(top - 1e-3).to_dict()), model) == ["regions"]
    assert failures(verdict, lambda x: model(x) + 0.02) == ["model", "regions"]
    assert failures(replace(verdict, provers=()), model) == ["regions"]
    forgeries = {
        "leaves": 0 * proof.leaves + proof.leaves[-1],
        "slopes": np.nan * proof.slopes,
        "nodes": proof.nodes + 1,
        "neurons": -1 - proof.neurons,
        "jobs": -1 - proof.jobs,
        "kept": 0 * proof.kept,
        "lemmas": proof.lemmas[:-1],
    }
    for name, forged in forgeries.items():
        assert failures(verdict, model, **{name: forged}) == ["regions"]


@pytest.mark.slow
def test_a_tree_of_boxes_is_checked_too():
    model = mlp(random_layers(0, (2, 12, 12, 2)))
    grid = np.stack(np.meshgrid(*[np.linspace(-2, 2, 401)] * 2), axis=-1).reshape(-1, 2)
    top = float(jax.vmap(model)(grid)[:, 0].max())
    unsafe, broken = (properties.unsafe(Y[0] >= top + d, [-2, -2], [2, 2]) for d in (0.01, -1e-6))
    verdict = pacjax.prove(model, unsafe, seconds=600)
    assert (verdict.method, failures(verdict, model)) == ("input splitting", [])
    steps = {name: getattr(verdict.regions, name) for name in ("axis", "at", "cuts")}
    assert failures(verdict, model, **{k: part[:-1] for k, part in steps.items()}) == ["regions"]
    assert failures(verdict, model, cuts=0 * steps["cuts"]) == ["regions"]
    assert failures(replace(verdict, unsafe=broken.to_dict()), model) == ["regions"]


@pytest.mark.slow
def test_the_command_saves_a_proof_or_a_counterexample(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    layers = random_layers(0, SIZES, np.float32)
    weights = {
        f"{k}{i}": part.T for i, one in enumerate(layers) for k, part in zip("wb", one, strict=True)
    }
    nodes = [node("Gemm", "x,w0,b0", "s"), node("Relu", "s", "t"), node("Gemm", "t,w1,b1", "u")]
    save(
        graph([*nodes, node("Relu", "u", "v"), node("Gemm", "v,w2,b2")], [1, 32], weights), tmp_path
    )
    top, names = highest(layers, np.eye(2)[:1]), [*(f"X_{i}" for i in range(32)), "Y_0", "Y_1"]
    box = "".join(f"(assert (>= {x} -0.5))(assert (<= {x} 0.5))" for x in names[:32])
    head = "".join(f"(declare-const {name} Real)" for name in names) + box
    for name, level, status in (("unsat", top + 0.01, 0), ("sat", top - 0.01, 1)):
        (tmp_path / f"{name}.vnnlib").write_text(f"{head}(assert (>= Y_0 {level}))")
        line = f"verify model.onnx {name}.vnnlib --seconds 600 --bundle --out {name}"
        assert (run(line)[0], run(line)[0]) == (status, 2)
        code, out, _ = run(f"check {name} --strict --json")
        assert (code, json.loads(out)["claim"].split(":")[0]) == (0, name)
    assert run("check unsat --property sat.vnnlib")[0] == 1

    found, model = pacjax.load_certificate("sat"), pacjax.load_onnx("model.onnx")
    moved = replace(found.counterexample, x=(0.0,) * 32)
    assert "counterexamples" in failures(replace(found, counterexample=moved), model)
    status, _, errors = run("verify model.onnx unsat.vnnlib --seconds 0 --out none")
    assert (status, "no certificate" in errors, (tmp_path / "none").exists()) == (3, True, False)
    with pytest.raises(ValueError, match="claims nothing"):
        pacjax.save_certificate(pacjax.prove(model, above(9), seconds=0), "none")


@pytest.mark.slow
def test_splitting_proves_just_the_rows_that_are_robust():
    layers, rng = random_layers(2, SIZES), np.random.default_rng(0)
    layers[-1] = layers[-1][0], layers[-1][1] - np.asarray(mlp(layers)(np.zeros(32)))
    model, x = mlp(layers), 3 * rng.normal(size=(40, 32))
    y, robust = np.asarray(jax.vmap(model)(x)).argmax(axis=1), []
    for row, label in zip(x, y, strict=True):
        moved = [(layers[0][0], layers[0][1] + layers[0][0] @ row), *layers[1:]]
        robust.append(highest(moved, np.array([[-1, 1]]) * (1 - 2 * label)) < 0)
    c, weaker = (
        pacjax.certify_robust(model, (x, y), radius=0.5, **options)
        for options in ({}, {"method": "alpha-crown"})
    )
    assert weaker.hits < c.hits == sum(robust) == weaker.hits + len(c.split)
    assert pacjax.check(c, model, test=(x, y)).complete
    # A row that is not robust cannot be added, and one that is easily proved cannot be left out.
    for split in (sorted([*c.split, robust.index(False)]), c.split[1:]):
        forged = replace(c, split=(*split,), hits=weaker.hits + len(split), broken=0)._conclude()
        assert not pacjax.check(forged, model, test=(x, y))
