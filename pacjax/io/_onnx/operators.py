"""The table of operators.

A function's positional parameters are the tensors that it computes with. Its keyword-only
parameters are named after ONNX's attributes, and after inputs that must be constants, so one
function serves the opsets on both sides of a move from attribute to input. `opset` and `outputs`
(their number) are supplied on request. An attribute with no parameter is refused.
"""

import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from pacjax.io._onnx import arithmetic, attention, layers, normalisation, shapes, windows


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
    "BatchNormalization": normalisation.batch_normalization,
    "Celu": layers.celu,
    "Clip": layers.clip,
    "Conv": windows.conv,
    "ConvTranspose": windows.conv_transpose,
    "DepthToSpace": shapes.depth_to_space,
    "Dropout": layers.dropout,
    "Einsum": layers.einsum,
    "Elu": layers.elu,
    "Erf": jax.lax.erf,
    "Gelu": layers.gelu,
    "Gemm": layers.gemm,
    "GlobalAveragePool": windows.global_pool(jnp.mean),
    "GlobalMaxPool": windows.global_pool(jnp.max),
    "GroupNormalization": normalisation.group_normalization,
    "HardSigmoid": layers.hard_sigmoid,
    "HardSwish": layers.hard_swish,
    "InstanceNormalization": normalisation.instance_normalization,
    "LayerNormalization": normalisation.layer_normalization,
    "LeakyRelu": layers.leaky_relu,
    "LogSoftmax": layers.log_softmax,
    "LpNormalization": normalisation.lp_normalization,
    "MatMul": layers.matmul,
    "MaxPool": windows.max_pool,
    "MeanVarianceNormalization": normalisation.mean_variance_normalization,
    "Mish": jax.nn.mish,
    "PRelu": layers.prelu,
    "Pad": shapes.pad,
    "Pow": arithmetic.power,
    "RMSNormalization": normalisation.rms_normalization,
    "Reciprocal": arithmetic.reciprocal,
    "ReduceL1": arithmetic.reduction(arithmetic.l1_norm),
    "ReduceL2": arithmetic.reduction(arithmetic.l2_norm),
    "ReduceLogSum": arithmetic.reduction(arithmetic.log_of_sum),
    "ReduceLogSumExp": arithmetic.reduction(jax.nn.logsumexp),
    "ReduceMean": arithmetic.reduction("mean"),
    "ReduceSumSquare": arithmetic.reduction(arithmetic.sum_of_squares),
    "Relu": jax.nn.relu,
    "Resize": shapes.resize,
    "Selu": layers.selu,
    "Sigmoid": jax.nn.sigmoid,
    "Softmax": layers.softmax,
    "Softplus": jax.nn.softplus,
    "Softsign": jax.nn.soft_sign,
    "Swish": layers.swish,
    "ai.onnx.ml.ArrayFeatureExtractor": shapes.extract_features,
    "ai.onnx.ml.Imputer": layers.imputer,
    "ai.onnx.ml.Normalizer": normalisation.normalizer,
    "ai.onnx.ml.Scaler": layers.scaler,
}
