"""The model that is proved is the file's: its precision, its outputs, and their declared layout."""

import functools
import hashlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from onnx import TensorProto

import pacjax
from onnx_graphs import graph, node, reference, save
from pacjax import load_onnx, properties, verify
from pacjax.certificates.internal import Thresholded

DOUBLE, (Y,) = TensorProto.DOUBLE, properties.outputs(1)
X = np.linspace(-0.195, 0.195, 40, dtype=np.float32)[:, None]
WRAPPERS = {
    "bare": lambda model: model,
    "jit": jax.jit,
    "lambda": lambda model: lambda x: model(x),
    "argument": lambda model: functools.partial(jax.jit(lambda m, x: m(x)), model),
}
slow = pytest.mark.slow


@pytest.fixture
def x64_off():
    with jax.enable_x64(False):
        yield


def shifted(folder, a=(10_000_000.06,), b=(1e7,), scale=(1.0,)):
    """A float64 file for scale · x + a - b, in which float32 would lose the 0.06."""
    nodes = [node("Mul", "x,s", "z"), node("Add", "z,a", "h"), node("Sub", "h,b")]
    weights = {"a": np.array(a), "b": np.array(b), "s": np.array(scale)}
    return save(graph(nodes, [1, 1], weights, dtype=DOUBLE), folder)


@pytest.fixture
def classifier(tmp_path):
    """Class 1 wins above -0.06. With the classes that onnxruntime gives."""
    path = shifted(tmp_path, a=(1e7, 10_000_000.06), scale=(0.0, 1.0))
    classes = np.array([reference(path)(x[None].astype(float)).argmax() for x in X])
    assert classes.tolist() == (X[:, 0] > -0.06).tolist()
    return load_onnx(path), classes


@pytest.mark.parametrize("x64", [False, True])
@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_float32_data_does_not_narrow_the_weights(classifier, wrapper, x64):
    model, classes = classifier
    with jax.enable_x64(x64):
        assert pacjax.predict(WRAPPERS[wrapper](model), X).classes.tolist() == classes.tolist()


@pytest.mark.usefixtures("x64_off")
def test_exact_weights_run_in_float32_but_are_certified_in_float64(tmp_path):
    nodes = [node("Add", "a,b", "sum"), node("Sub", "sum,a", "rest"), node("Add", "x,rest")]
    weights = {"a": np.array([1e7]), "b": np.array([0.0625])}
    model = jax.jit(load_onnx(save(graph(nodes, [1], weights, dtype=DOUBLE), tmp_path)))
    verify.trace(model, X[0])  # which leaves a float32 trace in the cache
    assert model(X[0]).dtype == np.float32
    x = np.array([[-0.0625 - 1e-12], [-0.0625 + 1e-12]])
    assert pacjax.predict(Thresholded(model, 0.0), x).classes.tolist() == [0, 1]


@pytest.mark.usefixtures("x64_off")
def test_what_cannot_turn_to_float64_refuses(classifier, tmp_path):
    model, _ = classifier
    clip = graph([node("Clip", "x,low")], [1], {"low": np.array(0.1)}, dtype=DOUBLE)
    for mistake in (
        lambda: model(X[0]),
        lambda: load_onnx(save(clip, tmp_path))(X[0]),
        lambda: verify.margin(model, X[0], X[1], 0),
        lambda: pacjax.predict(jax.device_put(model), X),
    ):
        with pytest.raises(ValueError, match="jax_enable_x64"):
            mistake()


@pytest.mark.parametrize("to", [TensorProto.FLOAT, DOUBLE])
def test_a_file_that_mixes_precisions_is_read_as_it_says(to, tmp_path):
    nodes = [node("Cast", name, f"{name}2", to=to) for name in "xab"]
    nodes += [node("Sub", "a2,b2", "c"), node("Add", "x2,c", "z"), node("Cast", "z", to=1)]
    path = save(graph(nodes, [1], {"a": np.array([10_000_000.06]), "b": np.array([1e7])}), tmp_path)
    for dtype in (np.float32, np.float64):
        assert np.float32(load_onnx(path)(np.zeros(1, dtype))) == reference(path)(0 * X[0])


@pytest.mark.filterwarnings("ignore:Explicitly requested dtype")
def test_float64_jax_arrays_are_kept():
    def f(bias, x):
        return jnp.concatenate([0 * x, x]) + bias - 1e7

    bias = jnp.array([1e7, 10_000_000.06])
    with jax.enable_x64(False):
        for model in (jax.tree_util.Partial(f, bias), lambda x: f(bias, x)):
            assert pacjax.predict(model, X).classes.tolist() == (X[:, 0] > -0.06).tolist()


@slow
@pytest.mark.usefixtures("x64_off")
@pytest.mark.parametrize("wrapper", ["jit", "lambda"])
def test_a_float64_verdict_and_probability(wrapper, tmp_path):
    model, unsafe = (
        WRAPPERS[wrapper](load_onnx(shifted(tmp_path))),
        properties.unsafe(Y >= 1.001, 0, 1),
    )
    assert pacjax.prove(model, unsafe, seconds=600).verdict == "sat"
    found = pacjax.quantify(model, unsafe, boxes=50, samples=0)
    # 1e7 has roundings of 2e-9.
    assert 0.058 < found.proved_lower - 1e-8 < 0.059 < found.proved_upper + 1e-8 < 0.06
    assert pacjax.check(found, model).complete
    pacjax.save_certificate(found, tmp_path / "out", bundle={"model": model})


@slow
@pytest.mark.usefixtures("x64_off")
@pytest.mark.filterwarnings("ignore::pacjax.certificates.CertificateWarning")
@pytest.mark.parametrize("wrapper", ["jit", "lambda"])
def test_float64_certificates_are_checked_and_bundled(classifier, wrapper, run, tmp_path):
    file, classes = classifier
    model, test = WRAPPERS[wrapper](file), (X, classes)
    design = {"design": (X[::3] + np.float32(1e-3), classes[::3])}
    errors = pacjax.certify(model, test, **design, seed=0)
    tolerance = pacjax.certify_tolerance(model, X[-1:], max_scale=1)
    flips = pacjax.certify_noise(model, test, claims=["bits"], bits=[8], domain=(-1, 1), seed=0)
    radii = pacjax.predict(model, X, score="radius").confidence
    share = radii / abs(X[:, 0].astype(float) + 0.06)
    assert 0.98 < share.min() <= share.max() <= 1  # a radius may be shrunk by 1% to be proved
    assert (errors.errors, flips.errors) == (0, 0)
    assert tolerance.scales[0] == pytest.approx((0.195 + 0.06) / 5.9978, rel=1e-2)
    for name, c, data in (
        ("errors", errors, {"test": test, **design}),
        ("tolerance", tolerance, {"test": X[-1:]}),
        ("flips", flips, {"test": test}),
    ):
        assert (c.precision, c.hashes["model"] == file.sha256) == ("float64", wrapper == "jit")
        assert pacjax.check(c, model, **data).complete
        pacjax.save_certificate(c, tmp_path / name, bundle={"model": model, **data})
        assert run(f"check {tmp_path / name} --strict")[0] == 0


@pytest.fixture
def heads(tmp_path):
    """A file whose outputs are `up` = (0, x), `down` = (x, 0), and `grid`, x times 0 to 5."""
    nodes = [node("Mul", f"x,{name}_w", name) for name in ("up", "down", "grid")]
    weights = {"up_w": [[0.0, 1]], "down_w": [[1.0, 0]], "grid_w": [[0.0, 1, 2], [3, 4, 5]]}
    return lambda outputs: save(graph(nodes, [1, 1], weights, outputs=outputs), tmp_path)


def test_one_output_can_be_chosen_and_has_its_own_hash(heads):
    path = heads("up,down,grid")
    whole, up, down = (load_onnx(path, output=name) for name in (None, "up", "down"))
    assert whole.outputs == {"up": (1, 2), "down": (1, 2), "grid": (2, 3)}
    assert (whole.output, down.output, down.outputs) == (None, "down", {"down": (1, 2)})
    assert down(X[0]).tolist() == reference(path)(X[:1])[2:4].tolist()
    assert len({whole.sha256, up.sha256, down.sha256}) == 3
    assert jax.tree.structure(up) == jax.tree.structure(down)
    with pytest.raises(ValueError, match="choose among 'up', 'down', 'grid'"):
        load_onnx(path, output="left")
    only = load_onnx(heads("up"), output="up")
    assert only.sha256 == hashlib.sha256(path.read_bytes()).hexdigest()


def test_an_output_that_is_left_out_need_not_be_supported(tmp_path):
    path = save(graph([node("NonZero", "x", "z"), node("Neg")], [1], outputs="z,y"), tmp_path)
    assert load_onnx(path, output="y")(X[0]) == -X[0]


@pytest.mark.parametrize(("outputs", "listed"), [("up,down", "'up'.*'down'"), ("grid", "2, 3")])
def test_a_classifier_must_have_one_vector_of_scores(heads, outputs, listed):
    model = load_onnx(heads(outputs))
    for given in (model, Thresholded(jax.jit(model), None), jax.tree.map(np.array, model)):
        with pytest.raises(ValueError, match=r"load_onnx\(path, output=...\) or --output"):
            pacjax.predict(given, X)
    with pytest.raises(ValueError, match=listed):
        pacjax.certify(model, (X, X[:, 0] > 0))
    first_two = functools.wraps(model)(lambda x: model(x)[:2])
    assert pacjax.predict(first_two, X).classes.tolist() == (X[:, 0] > 0).tolist()


def declaring(folder, outputs, inputs="x[1,1]", condition=""):
    """A VNN-LIB 2 file with these tensors, and every input from 0 to 1."""
    text = "(vnnlib-version <2.0>)(declare-network f"
    for side, tensors in (("input", inputs), ("output", outputs)):
        text += "".join(f"(declare-{side} {t.replace('[', ' float32 [')})" for t in tensors.split())
    text += ")" + condition
    for element in inputs.replace("1", "0").split():
        text += f"(assert (>= {element} 0.0))(assert (<= {element} 1.0))"
    (folder / "p.vnnlib").write_text(text)
    return folder / "p.vnnlib"


@pytest.mark.parametrize(
    ("outputs", "chosen", "declared"),
    [
        ("grid", None, "grid[3,2]"),
        ("grid", None, "a[3] b[3]"),
        ("up,grid", None, "a[2,3] b[1,2]"),
        ("up,down", None, "down[1,2] up[1,2]"),
        ("up,down", None, "down[1,2] b[1,2]"),
        ("up,down", None, "y[4]"),
        ("up,down", None, "down[1,2]"),
        ("up,down", "up", "down[1,2]"),
    ],
)
def test_declared_outputs_must_be_the_models(heads, outputs, chosen, declared, tmp_path):
    model = load_onnx(heads(outputs), output=chosen)
    unsafe = pacjax.load_vnnlib(declaring(tmp_path, declared))
    for ask, given in ((pacjax.prove, model), (pacjax.quantify, jax.jit(model))):
        with pytest.raises(ValueError, match=r"declares the outputs.*but the model has '"):
            ask(given, unsafe, seconds=0)


@pytest.mark.parametrize("declared", ["up[1,2] grid[2,3]", "a[2] b[6]", "up[2,1] b[1,2,1,3]"])
def test_other_names_and_axes_that_keep_the_order_are_accepted(heads, declared, tmp_path):
    unsafe = pacjax.load_vnnlib(declaring(tmp_path, declared, "image[1]"))
    assert pacjax.prove(load_onnx(heads("up,grid")), unsafe, seconds=0).timed_out


def test_declarations_are_matched_to_inputs_functions_and_each_other(tmp_path):
    def read(*tensors):
        return pacjax.load_vnnlib(declaring(tmp_path, *tensors))

    model = load_onnx(save(graph([node("Neg")], [1, 2]), tmp_path))
    with pytest.raises(ValueError, match=r"inputs 'a' \[1\], 'b' \[1\], but the model has 'x'"):
        pacjax.prove(model, read("y[2]", "a[1] b[1]"))
    with pytest.raises(ValueError, match=r"'y' \[3, 2\], but the model has \[2, 3\]"):
        pacjax.prove(lambda x: x[0] * jnp.ones((2, 3)), read("y[6]") | read("y[3,2]"))
    with pytest.raises(ValueError, match="but the other has"):
        read("a[1] b[1]") | read("b[1] a[1]")


@slow
def test_the_result_of_a_version_2_property(heads, run, tmp_path):
    unsafe = declaring(tmp_path, "up[1,2] G[2,3]", condition="(assert (>= G[1,0] 2.5))")
    path, out = heads("up,grid"), tmp_path / "result.txt"
    line = f"verify {path} {unsafe} --result {out} --overwrite --seconds"
    assert run(f"{line} 600")[0] == 1
    lines = out.read_text().splitlines()
    headings = [lines.pop(place) for place in (6, 3, 1, 0)]
    assert headings == ["G float32 [2,3]", "up float32 [1,2]", "x float32 [1,1]", "sat"]
    x, *y = np.float32(lines)
    assert (y, y[5] >= 2.5) == (reference(path)(np.array([[x]])).tolist(), True)
    assert (run(f"{line} 0")[0], out.read_text()) == (3, "timed-out\n")


def test_no_wrapper_hides_that_outputs_were_joined(heads):
    model = load_onnx(heads("up,down"))
    for wrapper in (lambda x: model(x / 2), jax.jit(lambda x: jax.nn.softmax(model(x)))):
        with pytest.raises(ValueError, match="one vector of scores"):
            pacjax.predict(wrapper, X)
    first = pacjax.predict(lambda x: model(x)[:2], X).classes
    np.testing.assert_array_equal(first, [model(x)[:2].argmax() for x in X])


def test_the_array_functions_refuse_joined_outputs_as_classes(heads):
    model, x = load_onnx(heads("up,down")), X[0]
    for mistake in (
        lambda: verify.margin(model, x, x, 0),
        lambda: verify.ball_margin(model, x, 0.1, 0),
        lambda: verify.radius(model, x, 0, max_radius=1),
        lambda: pacjax.noise.failure_bound(model, x, 0, 0.1),
        lambda: pacjax.noise.failure_interval(model, x, 0, 0.1),
        lambda: pacjax.regions.fit(model, X, X[:, 0] > 0),
    ):
        with pytest.raises(ValueError, match="one vector of scores"):
            mistake()


@pytest.mark.usefixtures("x64_off")
def test_predictions_of_a_float64_function_are_bundled(classifier, run, tmp_path):
    model, classes = WRAPPERS["lambda"](classifier[0]), classifier[1]
    c = pacjax.certify_predictions(pacjax.predict(model, X), classes)
    pacjax.save_certificate(
        c, tmp_path / "c", bundle={"model": model, "test": X, "labels": classes}
    )
    assert (c.errors, run(f"check {tmp_path / 'c'} --strict")[0]) == (0, 0)
