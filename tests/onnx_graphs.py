"""Small ONNX files for tests, and onnxruntime as their oracle."""

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(np.float32)


def node(op, inputs="x", outputs="y", **attributes):
    """A node whose inputs and outputs are named in comma-separated strings."""
    return helper.make_node(
        op, inputs.split(",") if inputs else [], outputs.split(","), **attributes
    )


def graph(nodes, shape, constants=None, *, opset=18, outputs="y", dtype=TensorProto.FLOAT):
    """A model from x to `outputs`. Python floats among the constants become float32."""
    tensors = []
    for name, value in (constants or {}).items():
        array = np.asarray(value)
        narrow = array.dtype == float and not isinstance(value, np.ndarray)
        tensors.append(numpy_helper.from_array(array.astype("f4") if narrow else array, name))
    body = helper.make_graph(
        nodes,
        "test",
        [helper.make_tensor_value_info("x", dtype, shape)],
        [helper.make_tensor_value_info(name, dtype, None) for name in outputs.split(",")],
        tensors,
    )
    versions = [helper.make_opsetid("", opset), helper.make_opsetid("ai.onnx.ml", 1)]
    return helper.make_model(body, opset_imports=versions, ir_version=10)


def single(op, shape, *constants, opset=18, **attributes):
    """One operator applied to x and then to the constants, where None is an absent input."""
    named = {f"c{i}": value for i, value in enumerate(constants) if value is not None}
    inputs = ["x", *(f"c{i}" if f"c{i}" in named else "" for i in range(len(constants)))]
    return graph([node(op, ",".join(inputs), **attributes)], shape, named, opset=opset)


def save(model, folder):
    path = folder / "model.onnx"
    path.write_bytes(model.SerializeToString())
    return path


def reference(path):
    """The file as a function from an input in its own shape to the flat output."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    name = session.get_inputs()[0].name
    return lambda x: np.concatenate([y.ravel() for y in session.run(None, {name: x})])


def assert_matches(model, path, *, draws=2):
    """Agreement up to float32 rounding, which scales with the largest output."""
    oracle = reference(path)
    for seed in range(draws):
        x = 2 * normal(*model.input_shape, seed=seed)
        expected, actual = oracle(x), np.asarray(model(x))
        assert actual.shape == expected.shape == (model.output_size,)
        assert actual.dtype == np.float32
        atol = 2e-5 * np.abs(expected).max()
        np.testing.assert_allclose(actual, expected, rtol=0, atol=atol, equal_nan=False)
