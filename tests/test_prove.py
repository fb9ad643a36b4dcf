"""Verdicts against maxima that are known exactly, and counterexamples against onnxruntime."""

import json
import re
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import pacjax
from networks import mlp, random_layers
from onnx_graphs import graph, node, reference, save
from pacjax import properties
from shared_files import shared

Y = properties.outputs(1)[0]


def on_a_line(seed):
    """A network of one input, and its maximum over [-2, 2], which is at a kink or an end."""
    layers = random_layers(seed, (1, 8, 1))
    (w, b), (v, c) = layers
    corners = np.r_[-2, 2, (-b / w[:, 0]).clip(-2, 2)]
    return mlp(layers), (np.maximum(corners[:, None] * w.T + b, 0) @ v[0] + c).max()


@pytest.mark.parametrize("seed", range(6))
def test_the_verdict_turns_at_the_true_maximum(seed):
    model, top = on_a_line(seed)
    safe = pacjax.prove(model, properties.unsafe(top + 1e-7 <= Y, [-2], [2]), seconds=600)
    assert (safe.verdict, safe.counterexample, safe.method) == ("unsat", None, "input splitting")

    found = pacjax.prove(model, properties.unsafe(top - 1e-7 <= Y, [-2], [2]), seconds=600)
    assert found.verdict == "sat"
    assert abs(found.counterexample.x[0]) <= 2
    assert model(jnp.array(found.counterexample.x))[0] >= top - 1e-7


def test_a_failure_of_no_volume_is_a_failure():
    model, _ = on_a_line(0)
    level = float(model(jnp.array([0.5]))[0])
    nowhere = properties.unsafe(level + 100 <= Y, [-2], [2])
    at_a_point = properties.unsafe(level - 1e-9 <= Y, [0.5], [0.5])
    assert pacjax.prove(model, nowhere | at_a_point, seconds=600).counterexample.x == (0.5,)


@pytest.mark.slow
def test_a_tie_at_one_point_is_never_unsat():
    def peak(x):
        return -abs(x - 0.3)

    assert pacjax.prove(peak, properties.unsafe(Y >= 0, [0], [1]), seconds=600).verdict != "unsat"
    assert pacjax.prove(peak, properties.unsafe(Y > 0, [0], [1]), seconds=600).verdict != "sat"


@pytest.mark.slow
def test_one_undefined_logit_leaves_every_probability_undefined():
    def model(x):
        return jax.nn.softmax(jnp.concatenate([x + 5, x, jnp.log(x)]))

    p = properties.outputs(3)
    # All three are NaN on the negative half, although the first two logits are in order there.
    found = pacjax.quantify(model, properties.unsafe(p[0] <= p[1], [-1], [1]), boxes=20, samples=0)
    assert found.proved_lower == 0
    assert 0.5 <= found.proved_upper < 0.6


@pytest.mark.slow
def test_alpha_crown_decides_many_inputs():
    def model(x):
        """Σ |x| - Σ x/2 is at least 0, and CROWN's own slopes of 0 or 1 cannot show it."""
        return (jax.nn.relu(x) + jax.nn.relu(-x) - x / 2).sum(keepdims=True)

    found = pacjax.prove(model, properties.unsafe(Y <= -1, -np.ones(30), 1), seconds=600)
    assert (found.verdict, found.method, found.boxes) == ("unsat", "alpha-crown", 0)


def test_with_no_time_it_says_so():
    found = pacjax.prove(on_a_line(0)[0], properties.unsafe(Y >= 0, [0], [1]), seconds=0)
    assert (found.verdict, found.timed_out) == ("unknown", True)
    assert "time ran out" in str(found)
    with pytest.raises(TypeError, match="no truth value"):
        bool(found)

    no_clause = properties.Property((properties.Case(np.zeros(1), np.ones(1), ()),), 1, 1)
    assert pacjax.prove(on_a_line(0)[0], no_clause, seconds=0).verdict == "unsat"


@pytest.mark.parametrize(
    ("options", "message"),
    [({"seconds": -1}, "seconds"), ({"seconds": np.nan}, "seconds"), ({"shape": (2,)}, "2 inputs")],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        pacjax.prove(lambda x: x[:1], properties.unsafe(Y >= 0, [0], [1]), **options)


def instance(folder, condition):
    """y = (x0 + 2^24 x1) - 2^24 x1, which is x0; but in float32 it is 0 where x1 is 1."""
    nodes = [node("MatMul", "x,a", "s"), node("MatMul", "x,b", "t"), node("Sub", "s,t")]
    save(graph(nodes, [1, 2], {"a": [[1.0], [2.0**24]], "b": [[0.0], [2.0**24]]}), folder)
    names = "".join(f"(declare-const {name} Real)" for name in ("X_0", "X_1", "Y_0"))
    (folder / "p.vnnlib").write_text(f"{names}(assert (and (>= X_0 0) (<= X_0 0.7) {condition}))")
    return f"verify {folder / 'model.onnx'} {folder / 'p.vnnlib'}"


@pytest.mark.slow
def test_the_command(run, tmp_path):
    out, at_zero = tmp_path / "result.txt", "(>= X_1 0) (<= X_1 0)"
    line = f"{instance(tmp_path, f'{at_zero} (>= Y_0 0.69)')} --seconds 600 --result {out}"
    status, printed, _ = run(f"{line} --json")
    word, *pairs = out.read_text().splitlines()
    names, values = zip(*(re.findall(r"(\w+) ([^)]+)", pair)[0] for pair in pairs), strict=True)
    x, y = np.float64(values[:2]), np.float64(values[2:])
    assert (status, word, names) == (1, "sat", ("X_0", "X_1", "Y_0"))
    assert json.loads(printed)["counterexample"] == {"x": x.tolist(), "y": y.tolist()}
    assert 0.69 <= float(np.float32(x[0])) == x[0] <= 0.7
    assert reference(tmp_path / "model.onnx")(np.float32([x])) == y

    status, _, errors = run(line)
    assert (status, "--overwrite" in errors) == (2, True)
    assert (run(f"{line} --overwrite --seconds 0".replace("--seconds 600", ""))[0]) == 3
    assert out.read_text() == "timeout\n"
    instance(tmp_path, f"{at_zero} (>= Y_0 0.71)")
    assert (run(f"{line} --overwrite")[0], out.read_text()) == (0, "unsat\n")


@pytest.mark.slow
def test_a_failure_that_a_real_run_does_not_show_is_no_counterexample(run, tmp_path):
    line = instance(tmp_path, "(>= X_1 1) (<= X_1 1) (>= Y_0 0.5)")
    assert reference(tmp_path / "model.onnx")(np.float32([[0.7, 1]])) == 0
    status, printed, _ = run(f"{line} --seconds 600")
    assert (status, "could not be confirmed" in " ".join(printed.split())) == (3, True)


@pytest.mark.slow
def test_the_command_ends_while_a_compilation_hangs(tmp_path):
    program = (
        "import threading, pacjax._branching as b, pacjax.cli as cli\n"
        "b.Descent.candidates = lambda *_: threading.Event().wait()\n"
        "raise SystemExit(cli.main())"
    )
    line = f"{instance(tmp_path, '(>= X_1 0) (<= X_1 1) (>= Y_0 0.5)')} --seconds 3"
    done = subprocess.run(
        [sys.executable, "-c", program, *line.split()], capture_output=True, text=True, timeout=300
    )
    assert (done.returncode, done.stdout.split(":")[0]) == (3, "unknown")


@pytest.mark.slow
def test_both_searches_find_what_sampling_misses():
    path = shared("networks/mnistfc/mnist-net_256x2.onnx")
    model, unsafe = pacjax.load_onnx(path), pacjax.load_vnnlib(path.parent / "prop_1_0.05.vnnlib")
    counted = pacjax.quantify(model, unsafe, boxes=1, samples=1000, method="split", seed=0)
    assert counted.draws.possible == counted.plain_draws.possible == 0
    for example in (
        counted.counterexamples[0],
        pacjax.prove(model, unsafe, seconds=600).counterexample,
    ):
        x = np.float32(example.x)
        assert unsafe.fails(example.x, reference(path)(x.reshape(model.input_shape)))
