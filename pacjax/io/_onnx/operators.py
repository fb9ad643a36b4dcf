"""The table of operators, and a graph's nodes in order, each checked against its schema.

A function's positional parameters are the tensors that it computes with. Its keyword-only
parameters are named after ONNX's attributes, and after inputs that must be constants, so one
function serves the opsets on both sides of a move from attribute to input. `opset` and `outputs`
(their number) are supplied on request, and `**window` stands for `windows.WINDOW`. An attribute
with no parameter is refused.
"""

import graphlib
import inspect
import operator
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from pacjax._extras import optional
from pacjax.io._onnx import arithmetic, attention, layers, recurrent, resize, shapes, windows
from pacjax.io._onnx.errors import EXPORT_AGAIN, USE_PREDICTIONS, OnnxError, require

# An operator whose definition changed after the newest opset is refused, not read the old way.
OLDEST_OPSET, NEWEST_OPSET = 7, 29

_NOT_NETWORKS = {
    "ai.onnx.ml.TreeEnsemble": "decision trees",
    "ai.onnx.ml.SVM": "support vectors (of SVC, unlike LinearSVC)",
    "ai.onnx.ml.LinearClassifier": "one-vs-one votes, or an unusual linear classifier,",
    "TopK": "a choice of the nearest or greatest few",
}
_QUANTISED = re.compile("[Qq]uantize|QLinear|Integer|NBits")


def _as_in_numpy(*names: str) -> dict[str, Callable[..., Any]]:
    """Elementwise operators whose NumPy function has the same name."""
    return {name: arithmetic.elementwise(name.lower()) for name in names}


# These also run on NumPy arrays, integers included, so they can take part in shape arithmetic.
FOLDABLE: dict[str, Callable[..., Any]] = {
    **_as_in_numpy("Abs", "Ceil", "Equal", "Floor", "Greater", "IsNaN", "Less", "Round", "Sign"),
    "Add": arithmetic.add,
    "And": arithmetic.logical("logical_and"),
    "Cast": arithmetic.cast,
    "CastLike": arithmetic.cast,
    "Concat": shapes.concat,
    "Constant": shapes.constant,
    "ConstantOfShape": shapes.constant_of_shape,
    "Div": arithmetic.div,
    "Expand": shapes.expand,
    "Flatten": shapes.flatten,
    "Gather": shapes.gather,
    "GatherElements": shapes.gather_elements,
    "GatherND": shapes.gather_nd,
    "GreaterOrEqual": arithmetic.elementwise("greater_equal"),
    "Identity": shapes.identity,
    "LessOrEqual": arithmetic.elementwise("less_equal"),
    "Max": arithmetic.variadic("maximum"),
    "Min": arithmetic.variadic("minimum"),
    "Mod": arithmetic.mod,
    "Mul": arithmetic.elementwise("multiply"),
    "Neg": operator.neg,
    "Not": arithmetic.elementwise("logical_not"),
    "Or": arithmetic.logical("logical_or"),
    "Range": shapes.arange,
    "ReduceMax": arithmetic.reduction("max"),
    "ReduceMin": arithmetic.reduction("min"),
    "ReduceProd": arithmetic.reduction("prod"),
    "ReduceSum": arithmetic.reduction("sum"),
    "Reshape": shapes.reshape,
    "ScatterElements": shapes.scatter_elements,
    "ScatterND": shapes.scatter_nd,
    "Shape": shapes.shape_of,
    "Size": shapes.size_of,
    "Slice": shapes.strided_slice,
    "Split": shapes.split,
    "Squeeze": shapes.squeeze,
    "Sub": arithmetic.elementwise("subtract"),
    "Sum": arithmetic.variadic("add"),
    "Tile": shapes.tile,
    "Transpose": shapes.transpose,
    "Trilu": shapes.trilu,
    "Unsqueeze": shapes.unsqueeze,
    "Where": arithmetic.where,
    "Xor": arithmetic.logical("logical_xor"),
}

OPERATORS: dict[str, Callable[..., Any]] = FOLDABLE | {
    **_as_in_numpy("Cos", "Exp", "Expm1", "Log", "Log1p", "Sin", "Sqrt", "Tanh"),
    "Atan": arithmetic.elementwise("arctan"),
    "Attention": attention.attention,
    "AveragePool": windows.average_pool,
    "BatchNormalization": layers.batch_normalization,
    "Celu": layers.celu,
    "Clip": layers.clip,
    "Conv": windows.conv,
    "ConvTranspose": windows.conv_transpose,
    "DepthToSpace": shapes.depth_to_space,
    "Dropout": layers.dropout,
    "Einsum": layers.einsum,
    "Elu": layers.elu,
    "Erf": jax.lax.erf,
    "GRU": recurrent.gru,
    "Gelu": layers.gelu,
    "Gemm": layers.gemm,
    "GlobalAveragePool": windows.global_pool(jnp.mean),
    "GlobalMaxPool": windows.global_pool(jnp.max),
    "GroupNormalization": layers.group_normalization,
    "HardSigmoid": layers.hard_sigmoid,
    "HardSwish": layers.hard_swish,
    "InstanceNormalization": layers.instance_normalization,
    "LSTM": recurrent.lstm,
    "LayerNormalization": layers.layer_normalization,
    "LeakyRelu": layers.leaky_relu,
    "LogSoftmax": layers.log_softmax,
    "LpNormalization": layers.lp_normalization,
    "MatMul": layers.matmul,
    "MaxPool": windows.max_pool,
    "MeanVarianceNormalization": layers.mean_variance_normalization,
    "Mish": jax.nn.mish,
    "PRelu": layers.prelu,
    "Pad": shapes.pad,
    "Pow": arithmetic.power,
    "RMSNormalization": layers.rms_normalization,
    "Reciprocal": arithmetic.reciprocal,
    "ReduceL1": arithmetic.reduction(arithmetic.l1_norm),
    "ReduceL2": arithmetic.reduction(arithmetic.l2_norm),
    "ReduceLogSum": arithmetic.reduction(arithmetic.log_of_sum),
    "ReduceLogSumExp": arithmetic.reduction(jax.nn.logsumexp),
    "ReduceMean": arithmetic.reduction("mean"),
    "ReduceSumSquare": arithmetic.reduction(arithmetic.sum_of_squares),
    "Relu": jax.nn.relu,
    "Resize": resize.resize,
    "Selu": layers.selu,
    "Sigmoid": jax.nn.sigmoid,
    "Softmax": layers.softmax,
    "Softplus": jax.nn.softplus,
    "Softsign": jax.nn.soft_sign,
    "Swish": layers.swish,
    "ai.onnx.ml.ArrayFeatureExtractor": shapes.extract_features,
    "ai.onnx.ml.Imputer": layers.imputer,
    "ai.onnx.ml.Normalizer": layers.normalizer,
    "ai.onnx.ml.Scaler": layers.scaler,
}
# No file has these. They stand for steps of a scikit-learn export.
OWN = {
    "OppositeSigmoids": layers.opposite_sigmoids,
    "SigmoidsOverSum": layers.sigmoids_over_their_sum,
}


class Call(NamedTuple):
    """A node, sorted into the arguments of the function that implements it.

    Attributes:
        operands: Names of the positional arguments; "" for one that is left out.
        settings: Keyword arguments from attributes, with the schema's defaults.
        constant_inputs: For each keyword argument that is an input of the node, its name in the
            graph and the types that it may have.
    """

    function: Callable[..., object]
    operands: list[str]
    settings: dict[str, object]
    constant_inputs: dict[str, tuple[str, set[str]]]


def operator_name(node: Any) -> str:
    return f"{node.domain}.{node.op_type}" if _domain(node) else str(node.op_type)


def _domain(proto: Any) -> str:
    return "" if proto.domain == "ai.onnx" else proto.domain


def opsets(model: Any) -> dict[str, int]:
    """The version of each domain."""
    versions: dict[str, int] = {}
    for entry in model.opset_import:
        if versions.setdefault(_domain(entry), entry.version) != entry.version:
            raise OnnxError(f"the file declares two opsets for one domain; {EXPORT_AGAIN}")
    if "" not in versions:
        raise OnnxError(f"the file is truncated, or declares no standard opset; {EXPORT_AGAIN}")
    newest = optional("onnx").defs.onnx_opset_version()
    if not OLDEST_OPSET <= versions[""] <= newest:
        raise OnnxError(
            f"opset {versions['']} is not supported; export or convert the model to one from "
            f"{OLDEST_OPSET} to {min(newest, NEWEST_OPSET)}"
        )
    return versions


def needed_nodes(model: Any, given: list[str]) -> list[Any]:
    """Nodes in an order that can run. `given` names the input and the initializers."""
    graph = model.graph
    producers: dict[str, int | None] = {}
    made = [(name, i) for i, node in enumerate(graph.node) for name in node.output if name]
    for name, index in [*((name, None) for name in given), *made]:
        if name in producers:
            raise OnnxError(f"the graph defines {name!r} twice; {EXPORT_AGAIN}")
        producers[name] = index

    def sources(names: list[str]) -> list[int]:
        for name in names:
            if name not in producers:
                raise OnnxError(f"the graph uses {name!r} but never defines it; {EXPORT_AGAIN}")
        return [index for name in names if (index := producers[name]) is not None]

    parents: dict[int, list[int]] = {}
    pending = sources([output.name for output in graph.output])
    while pending:
        if (index := pending.pop()) not in parents:
            parents[index] = sources([name for name in graph.node[index].input if name])
            pending += parents[index]
    try:
        nodes = [graph.node[i] for i in graphlib.TopologicalSorter(parents).static_order()]
    except graphlib.CycleError:
        raise OnnxError(f"the graph has a cycle; {EXPORT_AGAIN}") from None

    redefined = {(_domain(function), function.name) for function in model.functions}
    unknown = {
        operator_name(node)
        for node in nodes
        if operator_name(node) not in OPERATORS | OWN or (_domain(node), node.op_type) in redefined
    }
    if unknown:
        raise OnnxError(_unsupported_message(unknown))
    return nodes


def _unsupported_message(names: set[str]) -> str:
    cause = next((what for key, what in _NOT_NETWORKS.items() if any(key in n for n in names)), "")
    if cause:
        remedy = f"{cause} cannot be read, so for a classifier, {USE_PREDICTIONS}"
    elif any(_QUANTISED.search(name) for name in names):
        remedy = "export the model in float32, before it is quantised"
    elif "ArgMax" in names:
        remedy = (
            "a class is chosen that is not simply the highest score, so export the model with its "
            f"scores as the only output, or {USE_PREDICTIONS}"
        )
    else:
        remedy = f"export the model with only the operators in docs/onnx.md, or {USE_PREDICTIONS}"
    listed = ", ".join(name if name.isprintable() else repr(name) for name in sorted(names))
    return f"unsupported operator{'s' * (len(names) > 1)} {listed}; {remedy}"


def _keyword(name: str) -> str:
    return re.sub("(?<=[a-z])(?=[A-Z])", "_", name).lower()


def bind(node: Any, versions: dict[str, int]) -> Call:
    """Match a node to its function, whose keyword-only parameters are all that it implements."""
    if operator_name(node) in OWN:
        return Call(OWN[node.op_type], [*node.input], {}, {})
    onnx = optional("onnx")
    version = versions.get(_domain(node), 0)
    require(onnx.defs.has(node.op_type, version, _domain(node)), f"is not in opset {version}")
    schema = onnx.defs.get_schema(node.op_type, version, _domain(node))
    if schema.since_version > NEWEST_OPSET:
        raise OnnxError(
            f"changed in opset {schema.since_version}; export with opset {NEWEST_OPSET} or older"
        )
    require(schema.min_input <= len(node.input) <= schema.max_input, "has a wrong number of inputs")
    require(len(node.output) <= schema.max_output, "has too many outputs")
    function = OPERATORS[operator_name(node)]
    parameters = inspect.signature(function).parameters.values()
    keywords = {p.name for p in parameters if p.kind is p.KEYWORD_ONLY}
    keywords |= windows.WINDOW if any(p.name == "window" for p in parameters) else set()

    attributes = {a.name: a for a in node.attribute}
    require(len(attributes) == len(node.attribute), "repeats an attribute")
    for name, attribute in attributes.items():
        require(name in schema.attributes, f"has an attribute {name!r} unknown in opset {version}")
        typed = attribute.type == int(schema.attributes[name].type) and not attribute.ref_attr_name
        require(typed, f"has an attribute {name!r} of the wrong type")
    for name, formal in schema.attributes.items():
        require(name in attributes or not formal.required, f"lacks its attribute {name!r}")
        # The schema's defaults follow the opset, and are float32 values like any attribute.
        if name not in attributes and formal.default_value.type:
            attributes[name] = formal.default_value
    settings = {}
    for name, attribute in attributes.items():
        require(_keyword(name) in keywords, f"has the unsupported attribute {name!r}")
        settings[_keyword(name)] = onnx.helper.get_attribute_value(attribute)
    context = {"opset": version, "outputs": len(node.output)}
    settings |= {name: value for name, value in context.items() if name in keywords}

    operands, constant_inputs = [], {}
    for position, name in enumerate(node.input):
        formal = schema.inputs[min(position, len(schema.inputs) - 1)]  # the last may be variadic
        require(name or formal.option.name == "Optional", f"lacks its input {formal.name!r}")
        if _keyword(formal.name) not in keywords:
            operands.append(name)
        elif name:
            constant_inputs[_keyword(formal.name)] = (name, set(formal.types))
    return Call(function, operands, settings, constant_inputs)
