"""The loaded model as a JAX function, and the files that it comes from."""

import gzip
import hashlib
import lzma
import os
import sys
import tarfile

import jax
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from onnx_graphs import graph, node, normal, save, single
from pacjax import load_onnx, verify
from pacjax.io import OnnxError

WEIGHT = normal(6, 3)


def network(weight=WEIGHT, hidden="h"):
    nodes = [node("Flatten", "x", hidden), node("MatMul", f"{hidden},w", "z"), node("Relu", "z")]
    return graph(nodes[::-1], ["batch", 2, 3], {"w": weight})


@pytest.fixture
def model(tmp_path):
    return load_onnx(save(network(), tmp_path))


@pytest.mark.parametrize("shape", [(6,), (2, 3), (1, 2, 3)])
def test_one_example_comes_flat_or_in_the_files_shape(model, shape):
    x = normal(6)
    assert (model.input_shape, model.input_size, model.output_size) == ((1, 2, 3), 6, 3)
    np.testing.assert_allclose(model(x.reshape(shape)), np.maximum(x @ WEIGHT, 0), atol=1e-6)


@pytest.mark.parametrize("shape", [(3, 2), (4, 6), (5,)])
def test_another_layout_or_a_batch_is_refused(model, shape):
    with pytest.raises(ValueError, match="one example of shape"):
        model(np.zeros(shape))


def test_the_model_is_a_pytree_under_jit_vmap_and_grad(model):
    xs = normal(4, 6)
    gradient = jax.jit(jax.grad(lambda model: jax.vmap(model)(xs).sum()))(model)

    (leaf,) = jax.tree.leaves(gradient)
    np.testing.assert_allclose(leaf, xs.T @ (xs @ WEIGHT > 0), atol=1e-5)
    assert gradient.sha256 is None


def test_one_architecture_has_one_tree_structure(model, tmp_path):
    other = load_onnx(save(network(normal(6, 3, seed=1), hidden="renamed"), tmp_path))
    assert jax.tree.structure(other) == jax.tree.structure(model)
    assert other.sha256 == hashlib.sha256((tmp_path / "model.onnx").read_bytes()).hexdigest()


def test_the_verifier_reads_the_model(model):
    x = normal(6).astype(float)
    lower, upper = verify.output_bounds(model, x - 0.1, x + 0.1, method="ibp", round_outward=False)
    reach = 0.1 * np.abs(WEIGHT.astype(float)).sum(axis=0)
    np.testing.assert_allclose([lower, upper], np.maximum(x @ WEIGHT + [-reach, reach], 0))


def test_float64_reaches_derived_constants_whatever_the_setting_at_load(tmp_path):
    nodes = [
        node("Div", "a,b", "scale"),
        node("Cast", "x", "narrow", to=TensorProto.FLOAT),
        node("BatchNormalization", "narrow,scale,a,a,b", "z"),
        node("LeakyRelu", "z"),
    ]
    with jax.enable_x64(False):
        model = load_onnx(save(graph(nodes, [1, 1], {"a": [0.1], "b": [0.3]}), tmp_path))
        assert model(np.array([-1.1])).dtype == np.float32

    a, b, epsilon, alpha = np.float32([0.1, 0.3, 1e-5, 0.01]).tolist()
    expected = alpha * ((-1.1 - a) / np.sqrt(b + epsilon) * (a / b) + a)
    assert model(np.array([-1.1])).item() == pytest.approx(expected, rel=1e-14, abs=0)


@pytest.mark.parametrize("weight", [np.float64([0.1]), np.float32([1e-42])])
def test_weights_reach_float64_exactly(weight, tmp_path):
    dtype = helper.np_dtype_to_tensor_dtype(weight.dtype)
    with jax.enable_x64(False):
        model = load_onnx(
            save(graph([node("Mul", "x,w")], [1], {"w": weight}, dtype=dtype), tmp_path)
        )
    assert model(np.ones(1)).item() == weight.item()


def test_several_inputs_are_named(tmp_path):
    proto = graph([node("Add", "x,other")], [2])
    proto.graph.input.append(helper.make_tensor_value_info("other", TensorProto.FLOAT, [2]))
    with pytest.raises(OnnxError, match=r"2 inputs \('x', 'other'\)"):
        load_onnx(save(proto, tmp_path))


def test_a_local_function_cannot_pass_for_a_standard_operator(tmp_path):
    proto = single("Relu", [2])
    proto.functions.append(helper.make_function("", "Relu", ["x"], ["y"], [node("Neg")], []))
    with pytest.raises(OnnxError, match="unsupported operator Relu"):
        load_onnx(save(proto, tmp_path))


def test_every_truncation_is_called_one(tmp_path):
    proto = network()
    del proto.opset_import[1]
    content, path = proto.SerializeToString(), tmp_path / "cut.onnx"
    for length in range(len(content)):
        path.write_bytes(content[:length])
        with pytest.raises(OnnxError, match=r"cut\.onnx: the file is truncated"):
            load_onnx(path)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"PK\x03\x04\x14\x00", "archive"),
        (lzma.compress(b"model"), "not by gzip"),
        (gzip.compress(gzip.compress(b"model", mtime=0), mtime=0), "compressed twice"),
        (gzip.compress(tarfile.TarInfo("model.onnx").tobuf(), mtime=0), "archive"),
        (gzip.compress(b"(declare-const X_0 Real)", mtime=0), "not ONNX"),
        (b"a,b\n1,2\n", "not ONNX"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_files_are_recognised(content, cause, tmp_path):
    (tmp_path / "model.onnx").write_bytes(content)
    with pytest.raises(OnnxError, match=cause):
        load_onnx(tmp_path / "model.onnx")


@pytest.mark.parametrize("name", ["model.onnx.gz", "model.onnx"])
def test_a_gzipped_model_is_read_and_hashed_as_it_is_stored(name, tmp_path):
    packed = gzip.compress(network().SerializeToString())
    (tmp_path / name).write_bytes(packed)
    model = load_onnx(tmp_path / name)
    np.testing.assert_array_equal(model.weights, [WEIGHT])
    assert model.sha256 == hashlib.sha256(packed).hexdigest()


def test_a_gzipped_model_that_is_cut_or_damaged_is_refused(tmp_path):
    packed, path = gzip.compress(network().SerializeToString()), tmp_path / "model.onnx.gz"
    cut = [packed[:length] for length in range(2, len(packed))]
    # The first ten bytes are a header, which the checksum does not cover.
    flipped = [
        packed[:i] + bytes([packed[i] ^ 255]) + packed[i + 1 :] for i in range(10, len(packed))
    ]
    for content in (*cut, *flipped, packed + b"more"):
        path.write_bytes(content)
        with pytest.raises(OnnxError, match="truncated or damaged gzip file"):
            load_onnx(path)


def test_the_size_limit_holds_for_what_is_unpacked(monkeypatch, tmp_path):
    monkeypatch.setattr("pacjax.io._onnx.files.MAX_BYTES", 1000)
    (tmp_path / "model.onnx.gz").write_bytes(gzip.compress(bytes(1001)))
    with pytest.raises(OnnxError, match="over the limit of 1,000 bytes"):
        load_onnx(tmp_path / "model.onnx.gz")


def test_a_missing_file_or_a_folder_is_refused(tmp_path):
    with pytest.raises(OnnxError, match=r"absent\.onnx: the file cannot be read"):
        load_onnx(tmp_path / "absent.onnx")
    with pytest.raises(OnnxError, match="is a folder"):
        load_onnx(tmp_path)


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(ImportError, match="'onnx' extra"):
        load_onnx("model.onnx")


@pytest.fixture
def external(tmp_path):
    """Saves the network with a reference to its weight, which lies in and above its folder."""
    folder = tmp_path / "model"
    (folder / "weights").mkdir(parents=True)
    for place in (tmp_path, folder, folder / "weights"):
        (place / "w.data").write_bytes(bytes(8) + WEIGHT.tobytes())

    def write(**entries):
        proto = network()
        tensor = proto.graph.initializer[0]
        tensor.ClearField("raw_data")
        tensor.data_location = TensorProto.EXTERNAL
        for key, value in ({"location": "w.data", "offset": 8} | entries).items():
            tensor.external_data.add(key=key, value=str(value))
        return save(proto, folder)

    return write


@pytest.mark.parametrize("entries", [{}, {"length": 72}, {"location": "./weights/w.data"}])
def test_external_data_is_read(external, entries):
    np.testing.assert_array_equal(load_onnx(external(**entries)).weights, [WEIGHT])


def test_the_digest_covers_external_data(external):
    path = external()
    before = load_onnx(path).sha256
    path.with_name("w.data").write_bytes(bytes(8) + (-WEIGHT).tobytes())
    digests = [hashlib.sha256(p.read_bytes()).digest() for p in (path, path.with_name("w.data"))]
    assert before != load_onnx(path).sha256 == hashlib.sha256(b"".join(digests)).hexdigest()


def test_external_data_in_a_constant_node_is_read(tmp_path):
    value = onnx.numpy_helper.from_array(WEIGHT, "w")
    proto = graph([node("Constant", "", "w", value=value), node("MatMul", "x,w")], [6])
    options = {"save_as_external_data": True, "size_threshold": 0, "convert_attribute": True}
    onnx.save(proto, tmp_path / "model.onnx", location="w.data", **options)
    assert (tmp_path / "w.data").stat().st_size == WEIGHT.nbytes
    np.testing.assert_array_equal(load_onnx(tmp_path / "model.onnx").weights, [WEIGHT])


def test_external_data_stays_in_the_models_folder(external, tmp_path):
    (tmp_path / "model" / "file").symlink_to(tmp_path / "w.data")
    (tmp_path / "model" / "folder").symlink_to(tmp_path)
    absolute = [tmp_path / "w.data", tmp_path / "model" / "w.data", "C:\\w.data"]
    for location in [*absolute, "../w.data", "..\\w.data", "file", "folder/w.data"]:
        with pytest.raises(OnnxError, match="outside the model's folder"):
            load_onnx(external(location=location))


def test_a_basepath_is_not_followed(external, tmp_path):
    (tmp_path / "model" / "w.data").unlink()
    with pytest.raises(OnnxError, match=r"'w\.data' cannot be read"):
        load_onnx(external(basepath=tmp_path))


@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        ({"offset": 12}, "truncated"),
        ({"offset": -72}, "truncated"),
        ({"offset": "eight"}, "does not hold data"),
        ({"offset": 0}, "needs 72 bytes but has 80"),
        ({"length": 68}, "needs 72 bytes but has 68"),
        ({"checksum": "0" * 40}, "checksum"),
        ({"compression": "zip"}, "damaged reference"),
        ({"location": ""}, "damaged reference"),
        ({"location": "w\0"}, "not a usable path"),
        ({"location": "weights"}, "is a folder"),
    ],
)
def test_bad_references_to_external_data_are_refused(external, entries, cause):
    with pytest.raises(OnnxError, match=cause):
        load_onnx(external(**entries))


def test_the_size_limit_is_checked_before_reading(external):
    path = external()
    os.truncate(path.with_name("w.data"), 2**31)  # sparse, so it takes no space
    with pytest.raises(OnnxError, match="over the limit"):
        load_onnx(path)
