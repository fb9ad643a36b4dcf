"""Each operator against onnxruntime, and the settings that are refused."""

import re
from pathlib import Path

import jax
import numpy as np
import pytest
from onnx import TensorProto, numpy_helper

from onnx_graphs import assert_matches, graph, node, normal, reference, save, single
from pacjax import load_onnx, verify
from pacjax.io._onnx.operators import OPERATORS

IMAGE = [1, 2, 5, 6]
CUBE = [2, 3, 4]
NORMS = ("L1", "L2", "SumSquare", "LogSumExp")
HEADS = [1, 2, 3, 4]
SEEN = np.tri(3, 4, 1, dtype=bool)
HIDING = np.where(SEEN, normal(3, 4), -np.inf).astype(np.float32)
STATISTICS = (normal(2), normal(2, seed=1), normal(2, seed=2), np.float32([1e-4, 2]))
PLAIN = "Abs Ceil Cos Sin Elu Erf Floor HardSigmoid HardSwish Identity LeakyRelu Neg Relu"
PLAIN += " Atan Celu Mish Round Sign Softsign"
PLAIN += " Selu Sigmoid Softplus Tanh Transpose Flatten Dropout GlobalAveragePool GlobalMaxPool"


def side_by_side(*models):
    """Models with one input shape and opset as a single one, which compiles only once."""
    nodes, constants = [], {}
    for i, model in enumerate(models):
        for original in model.graph.node:
            nodes.append(type(original).FromString(original.SerializeToString()))
            for names in (nodes[-1].input, nodes[-1].output):
                names[:] = [name if name in ("", "x") else f"{name}_{i}" for name in names]
        constants |= {f"{t.name}_{i}": numpy_helper.to_array(t) for t in model.graph.initializer}
    shape = [dim.dim_value for dim in models[0].graph.input[0].type.tensor_type.shape.dim]
    outputs = ",".join(f"y_{i}" for i in range(len(models)))
    return graph(nodes, shape, constants, opset=models[0].opset_import[0].version, outputs=outputs)


def choose(comparison):
    nodes = [node(comparison, "x,c", "test"), node("Where", "test,x,c")]
    return graph(nodes, CUBE, {"c": normal(4)})


def pool(op, opset=19, **attributes):
    return single(op, IMAGE, opset=opset, **{"kernel_shape": [2, 3]} | attributes)


def scatter(op, indices, **attributes):
    return graph([node(op, "c,i,x", **attributes)], [2, 3], {"c": normal(4, 5), "i": indices})


def recurrent(op, gates, ways=1, more="", outputs="y", length=3, **attributes):
    """Over three steps of two features, with a state of two."""
    shapes = {"w": (2 * gates, 2), "r": (2 * gates, 2), "b": (4 * gates,), "h": (1, 2)}
    weights = {k: normal(ways, *shape, seed=ord(k)) for k, shape in shapes.items()}
    layer = node(op, f"x,w,r,{more}".rstrip(","), outputs, hidden_size=2, **attributes)
    return graph([layer], [3, 1, 2], weights | {"n": np.int32([length])})


def attend(*mask, shape=HEADS, keys=(1, 2, 4, 4), **attributes):
    """x is the query, and also shifts the keys and values, so that all three vary."""
    nodes = [
        node("ReduceMean", "x", "mean"),
        *(node("Mul", f"{name}0,mean", name) for name in "kv"),
        node("Attention", "x,k,v" + ",mask" * len(mask), **attributes),
    ]
    constants = {"k0": 5 * normal(*keys), "v0": 5 * normal(*keys, seed=1)}
    return graph(nodes, shape, constants | dict(zip(["mask"], mask, strict=False)), opset=23)


def masked(mask, last="Softmax", **attributes):
    nodes = [
        node("Unsqueeze", "mask,front", "stacked"),
        node("Add", "x,stacked", "z"),
        node(last, "z", **attributes),
    ]
    return graph(nodes, CUBE, {"mask": mask, "front": [0]})


def of_rows(op, *constants, **attributes):
    return single(op, [3, 3], *constants, domain="ai.onnx.ml", **attributes)


SHAPE_ARITHMETIC = graph(
    [
        node("Shape", "x", "shape"),
        node("Shape", "x", "last", start=-1),
        node("Size", "x", "size"),
        node("Constant", "", "two", value_int=2),
        node("Constant", "", "minus", value_ints=[-7]),
        node("Gather", "shape,zero", "batch"),
        node("Unsqueeze", "batch,front", "rows"),
        node("Div", "minus,two", "quotient"),  # -3, where flooring gives -4
        node("Neg", "quotient", "three"),
        node("Mod", "minus,last", "one"),
        node("ReduceProd", "last", "four"),
        node("Concat", "three,rows,one,four", "wanted", axis=0),
        node("Equal", "wanted,two", "is_two"),
        node("Not", "is_two", "other"),
        node("Where", "other,wanted,free", "target"),
        node("Reshape", "x,target", "moved"),
        node("Range", "zero,size,six", "steps"),
        node("CastLike", "steps,x", "offsets"),
        node("ConstantOfShape", "last", "halves", value=numpy_helper.from_array(np.float32([0.5]))),
        node("Sum", "moved,offsets,halves", "sum"),
        node("Transpose", "sum", perm=[1, 0, 2, 3]),
    ],
    CUBE,
    {"zero": 0, "six": 6, "front": [0], "free": -1},
)

CASES = {
    "activations": side_by_side(
        *(single(op, CUBE, opset=20) for op in PLAIN.split()),
        single("LeakyRelu", CUBE, opset=20, alpha=-1.5),
        single("HardSigmoid", CUBE, opset=20, alpha=0.3, beta=0.1),
        single("Celu", CUBE, opset=20, alpha=0.4),
        single("Gelu", CUBE, opset=20),
        single("Gelu", CUBE, opset=20, approximate="tanh"),
        single("PRelu", CUBE, normal(3, 1), opset=20),
        single("Clip", CUBE, None, 0.5, opset=20),
        single("Clip", CUBE, 1.0, -1.0, opset=20),
        single("Cast", CUBE, opset=20, to=TensorProto.FLOAT),
    ),
    "exp": single("Exp", CUBE),
    "swish": single("Swish", CUBE, opset=24, alpha=0.7),
    "positive functions": graph(
        [
            node("Exp", "x", "e"),
            node("Sqrt", "e", "root"),
            node("Reciprocal", "root", "inverse"),
            node("Pow", "inverse,power", "powered"),
            node("Log", "powered"),
        ],
        CUBE,
        {"power": [0.5, 1.0, -2.0, 2.5]},
    ),
    "arithmetic": side_by_side(
        *(single(op, CUBE, normal(3, 1)) for op in ("Add", "Sub", "Mul", "Div")),
        *(single(op, CUBE, normal(4), normal(2, 1, 1, 1)) for op in ("Sum", "Max", "Min")),
        single("Pow", CUBE, 2.0),
        *map(choose, ["Greater", "GreaterOrEqual", "Less", "LessOrEqual"]),
    ),
    "reductions": side_by_side(
        *(single(f"Reduce{name}", CUBE, [-1, 0]) for name in ("Mean", "Sum", "Max", "Min")),
        single("ReduceMean", CUBE, keepdims=0),
        single("ReduceSum", CUBE, noop_with_empty_axes=1),
    ),
    "norms": side_by_side(
        *(single(f"Reduce{name}", CUBE, [-1, 0]) for name in NORMS),
        *(single(f"Reduce{name}", CUBE, noop_with_empty_axes=1) for name in NORMS),
        single("ReduceL2", CUBE, keepdims=0),
        graph([node("Abs", "x", "a"), node("ReduceLogSum", "a,axes")], CUBE, {"axes": [1]}),
    ),
    "logic": graph(
        [
            node("Greater", "x,c", "above"),
            node("Less", "x,one", "below"),
            node("And", "above,below", "both"),
            node("Not", "both", "not"),
            node("Xor", "not,seen", "differs"),
            node("IsNaN", "x", "nan"),
            node("Or", "nan,differs", "either"),
            node("Reshape", "either,shape", "moved"),
            node("Where", "moved,x,c", "a"),
            node("Where", "seen,c,x", "b"),
            node("Relu", "x", "r"),
            node("Cast", "r", "nonzero", to=TensorProto.BOOL),
            node("Cast", "nonzero", "step", to=TensorProto.FLOAT),
            node("Add", "step,x", "d"),
        ],
        CUBE,
        {"c": normal(4), "one": 1.0, "seen": SEEN, "shape": [1, *CUBE]},
        outputs="a,b,d",
    ),
    "attention": side_by_side(
        attend(),
        attend(keys=(1, 1, 5, 4), scale=0.3, softcap=0.5),
        attend(is_causal=1),
        attend(SEEN & [[True], [False], [True]]),
        attend(HIDING, is_causal=1),
    ),
    "attention on joined heads": attend(
        shape=[1, 3, 8], keys=(1, 5, 4), q_num_heads=4, kv_num_heads=2
    ),
    "masks": side_by_side(
        masked(HIDING),
        masked(HIDING, axis=1),
        graph(
            [
                node("Trilu", "all", "later", upper=1),
                node("Not", "later", "earlier"),
                node("Where", "earlier,low,x", "z"),
                node("Softmax", "z"),
            ],
            CUBE,
            {"all": np.ones((3, 4), bool), "low": -float("inf")},
        ),
    ),
    "attributes of old opsets": side_by_side(
        single("Clip", CUBE, opset=9, min=-0.5),
        single("Pad", CUBE, opset=9, pads=[0, 1, 0, 0, 0, 2], value=1.5),
        single("Slice", CUBE, opset=9, starts=[1], ends=[99], axes=[2]),
        single("ReduceMean", CUBE, opset=9, axes=[1]),
        single("ReduceL2", CUBE, opset=9, axes=[1]),
        single("Unsqueeze", CUBE, opset=9, axes=[0, 4]),
        single("Dropout", CUBE, opset=9, ratio=0.3),
    ),
    **{
        f"softmax in opset {opset}": side_by_side(
            single("Softmax", CUBE, opset=opset),
            single("Softmax", CUBE, opset=opset, axis=0),
            single("LogSoftmax", CUBE, opset=opset, axis=-2),
        )
        for opset in (12, 13)
    },
    "products": side_by_side(
        single("Gemm", [3, 3], normal(3, 4)),
        single(
            "Gemm", [3, 3], normal(4, 3), normal(3, 1), transA=1, transB=1, alpha=0.3, beta=-2.0
        ),
        single("MatMul", [3, 3], normal(3)),
        single("MatMul", [3, 3], normal(2, 3, 4)),
        graph([node("MatMul", "w,x")], [3, 3], {"w": normal(3)}),
        single("Einsum", [3, 3], normal(2, 3, 4), equation="ij, ...jk -> ...ki"),
        graph([node("Einsum", "x,x", equation="kj,ij")], [3, 3]),
    ),
    "preprocessing": side_by_side(
        of_rows("Scaler", offset=[1.0, 2, 3], scale=[2.0, 1, 3]),
        of_rows("Normalizer", norm="L1"),
        of_rows("Normalizer", norm="L2"),
        of_rows("ArrayFeatureExtractor", [2, 0]),
        of_rows("Imputer", imputed_value_floats=[1.0], replaced_value_float=np.nan),
    ),
    "rearranging": side_by_side(
        single("Reshape", CUBE, [0, -1, 2]),
        single("Transpose", CUBE, perm=[1, 2, 0]),
        single("Expand", CUBE, [2, 1, 1, 4]),
        single("Tile", CUBE, [1, 2, 2]),
        single("Trilu", CUBE, 1),
        single("Trilu", CUBE, -1, upper=0),
        single("Concat", CUBE, normal(2, 1, 4), axis=-2),
        single("Gather", CUBE, [[-1, 0], [2, 2]], axis=1),
        single("Gather", CUBE, -1, axis=2),
        single("Slice", CUBE, [-1, 1], [-(2**63), 2**63 - 1], [2, 1], [-2, 1]),
        single("Slice", CUBE, [-9], [-9], [1], [-1]),
        *(single("Pad", CUBE, [0, 2, 1, 0, 0, 3], mode=mode) for mode in ("reflect", "edge")),
        single("Pad", CUBE, [-1, 2], 0.7, [-1]),
    ),
    "shapes that show in a later step": side_by_side(
        *(
            graph([first, node("Softmax", "t", axis=1)], [2, 1, 3, 1, 2], {"axes": [-2]})
            for first in (
                node("Squeeze", "x", "t"),
                node("Squeeze", "x,axes", "t"),
                node("Unsqueeze", "x,axes", "t"),
                node("Flatten", "x", "t", axis=-2),
            )
        )
    ),
    "uneven split": graph([node("Split", "x", "a,b", axis=1, num_outputs=2)], CUBE, outputs="b,a"),
    "split": graph([node("Split", "x,s", "a,b", axis=-1)], CUBE, {"s": [1, 3]}, outputs="b,a"),
    "shape arithmetic": SHAPE_ARITHMETIC,
    "batch norm": single("BatchNormalization", IMAGE, *STATISTICS),
    "layer norm": side_by_side(
        single("LayerNormalization", CUBE, normal(4)),
        single("LayerNormalization", CUBE, normal(3, 4), normal(3, 4, seed=1), axis=1, epsilon=0.1),
    ),
    "other normalisation": side_by_side(
        single("RMSNormalization", IMAGE, normal(5, 6), opset=23, axis=2, epsilon=0.1),
        single("InstanceNormalization", IMAGE, *STATISTICS[:2], opset=23, epsilon=0.1),
        single("GroupNormalization", IMAGE, *STATISTICS[:2], opset=23, num_groups=1),
        single("MeanVarianceNormalization", IMAGE, opset=23),
        single("MeanVarianceNormalization", IMAGE, opset=23, axes=[1, 3]),
        single("LpNormalization", IMAGE, opset=23),
        single("LpNormalization", IMAGE, opset=23, p=1, axis=2),
    ),
    "depth to space": side_by_side(
        *(single("DepthToSpace", [1, 8, 2, 3], blocksize=2, mode=mode) for mode in ("DCR", "CRD"))
    ),
    "convolution": side_by_side(
        single("Conv", IMAGE, normal(3, 2, 2, 3), normal(3), pads=[0, 1, 2, 0], strides=[2, 1]),
        single("Conv", IMAGE, normal(4, 1, 2, 2), group=2, dilations=[2, 3]),
        single("Conv", IMAGE, normal(1, 2, 2, 3), auto_pad="SAME_UPPER", strides=[1, 2]),
        single("Conv", IMAGE, normal(1, 2, 2, 3), auto_pad="SAME_LOWER", strides=[1, 2]),
    ),
    "convolution in one dimension": single("Conv", CUBE, normal(2, 3, 2), auto_pad="VALID"),
    "transposed convolution": side_by_side(
        single("ConvTranspose", IMAGE, normal(2, 3, 2, 3), normal(6), group=2, dilations=[2, 1]),
        single(
            "ConvTranspose",
            IMAGE,
            normal(2, 1, 2, 3),
            strides=[2, 3],
            pads=[2, 0, 0, 1],
            output_padding=[1, 2],
        ),
        single("ConvTranspose", IMAGE, normal(2, 1, 3, 3), strides=[2, 1], auto_pad="SAME_UPPER"),
        single("ConvTranspose", IMAGE, normal(2, 1, 3, 3), strides=[2, 1], auto_pad="SAME_LOWER"),
    ),
    **{
        name: side_by_side(
            pool(op, pads=[1, 2, 0, 1], **extra),
            pool(op, strides=[2, 2], ceil_mode=1, **extra),
            pool(op, strides=[2, 2], ceil_mode=1, pads=[1, 1, 1, 1], **extra),
            pool(op, dilations=[2, 2], pads=[1, 1, 1, 2], **extra),
            pool(op, strides=[1, 2], auto_pad="SAME_LOWER", **extra),
        )
        for name, op, extra in [
            ("max pool", "MaxPool", {}),
            ("average pool", "AveragePool", {}),
            ("average pool that counts padding", "AveragePool", {"count_include_pad": 1}),
        ]
    },
    "resize": side_by_side(
        single("Resize", IMAGE, None, [1.0, 1.0, 2.0, 3.0]),
        single("Resize", IMAGE, None, None, [1, 2, 15, 12], nearest_mode="floor"),
        single("Resize", IMAGE, None, [4.0], axes=[3], coordinate_transformation_mode="asymmetric"),
        single("Resize", IMAGE, None, [1.0, 1.0, 1.4375, 0.5], nearest_mode="floor"),
    ),
    "linear resize": side_by_side(
        *(
            single("Resize", IMAGE, None, *size, mode="linear", coordinate_transformation_mode=way)
            for way in ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric")
            for size in ([[1.0, 1.0, 2.0, 3.0]], [None, [1, 2, 7, 4]], [None, [1, 2, 1, 9]])
        ),
        single("Resize", IMAGE, None, [1.0, 1.0, 1.5, 0.75], mode="linear"),
    ),
    "gathers": side_by_side(
        single("GatherND", CUBE, [[0, 2], [-1, 1], [0, 2]]),
        single("GatherND", CUBE, [[[2, 3], [0, -1]], [[1, 1], [2, 0]]], batch_dims=1),
        single("GatherElements", CUBE, [[[2, 0], [-1, 1]]], axis=1),
    ),
    "scatters": side_by_side(
        scatter("ScatterElements", [[4, 0, 2], [1, -1, 0]], axis=1),
        scatter("ScatterElements", [[3, 0, 3], [3, 3, 0]], reduction="add"),
        scatter("ScatterND", [[[0, 1], [3, 4], [2, 2]], [[1, 1], [-1, 0], [0, 0]]]),
        graph([node("ScatterND", "x,i,u")], [2, 3], {"i": [[1]], "u": normal(1, 3)}),
    ),
    "LSTM": side_by_side(
        recurrent("LSTM", 4, outputs="y"),
        recurrent("LSTM", 4, 2, "b,n,h,h", outputs=",,y", direction="bidirectional"),
    ),
    "GRU": side_by_side(
        recurrent("GRU", 3, outputs=",y", direction="reverse"),
        recurrent("GRU", 3, 2, "b,,h", "y", direction="bidirectional", linear_before_reset=1),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_operators_match_onnxruntime(name, tmp_path):
    path = save(CASES[name], tmp_path)
    assert_matches(load_onnx(path), path)


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_gradients_match_finite_differences_in_float64(name, tmp_path):
    model = load_onnx(save(CASES[name], tmp_path))
    x, step = (normal(model.input_size, seed=seed).astype(float) for seed in (1, 2))
    mixture = normal(model.output_size).astype(float)

    slope = jax.jit(jax.grad(lambda x: model(x) @ mixture))(x) @ step

    # A float32 rounding anywhere would swamp a difference over so short a step.
    difference = np.subtract(model(x + 1e-6 * step), model(x - 1e-6 * step)) @ mixture / 2e-6
    assert slope == pytest.approx(difference, rel=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["logic", "masks", "other normalisation"])
def test_finite_bounds_hold_what_onnxruntime_gives(name, tmp_path):
    path = save(CASES[name], tmp_path)
    model, oracle = load_onnx(path), reference(path)
    centre = normal(*model.input_shape)
    low, high = centre - np.float32(0.05), centre + np.float32(0.05)
    corners = np.where(normal(50, *centre.shape) > 0, low, high)
    y = np.array([oracle(x) for x in (centre, *corners)])

    lower, upper = verify.output_bounds(model, low.astype(float), high.astype(float), method="ibp")

    rounding = 2e-5 * (1 + np.abs(y))  # onnxruntime's own, in float32
    assert (np.asarray(lower) <= y + rounding).all()
    assert (y - rounding <= np.asarray(upper)).all()
    assert np.sum(upper - lower) < 10 * np.ptp(y, axis=0).sum()


@pytest.mark.parametrize("opset", [11, 22])
def test_what_ceil_mode_adds_is_not_counted_as_padding(opset, tmp_path):
    window = {"kernel_shape": [3], "strides": [2], "ceil_mode": 1, "count_include_pad": 1}
    for pads, expected in (([0, 0], [2, 4, 5.5]), ([1, 1], [1, 3, 5, 3])):
        path = save(single("AveragePool", [1, 1, 6], opset=opset, pads=pads, **window), tmp_path)
        assert load_onnx(path)(np.arange(1.0, 7)).tolist() == pytest.approx(expected, rel=1e-15)
        assert_matches(load_onnx(path), path)


@pytest.mark.parametrize(("shape", "swapped"), [([3], 1), ([1, 3], 0), ([2, 3, 4], 1), (CUBE, 0)])
def test_gemm_takes_any_stack_of_vectors_from_opset_29(shape, swapped, tmp_path):
    x = normal(*shape).astype(float)
    rows = x.swapaxes(-1, -2) if swapped and x.ndim > 1 else x
    b, c = normal(5, rows.shape[-1]), normal(5)
    settings = {"transA": swapped, "transB": 1, "alpha": 0.5, "beta": 2.0}
    model = load_onnx(save(single("Gemm", shape, b, c, opset=29, **settings), tmp_path))
    np.testing.assert_allclose(model(x), (0.5 * rows @ b.T + 2 * c).ravel(), atol=1e-14)


NEWEST = graph([node("Expm1", "x", "e"), node("Log1p", "e")], [2], opset=29, outputs="e,y")


def test_expm1_and_log1p_keep_small_values(tmp_path):
    """onnxruntime does not have their opset."""
    x = np.array([1e-20, -0.5])
    model = load_onnx(save(NEWEST, tmp_path))
    np.testing.assert_allclose(model(x), [*np.expm1(x), *x], rtol=1e-14)


def test_group_normalisation_scales_each_group_before_opset_21(tmp_path):
    shape, (scale, bias) = [1, 6, 2], STATISTICS[:2]
    old = single("GroupNormalization", shape, scale, bias, num_groups=2)
    new = single(
        "GroupNormalization", shape, scale.repeat(3), bias.repeat(3), opset=21, num_groups=2
    )
    assert_matches(load_onnx(save(old, tmp_path)), new.SerializeToString())


def test_special_values_match_onnxruntime(tmp_path):
    """Halves round to even, a row of zeros has no norm, and an imputer replaces its marker."""
    x = np.float32([[0.5, 1.5, -2.5], [0, 0, 0], [-1, np.nan, 3]])
    fills = {"imputed_value_floats": [7.0, 8, 9]}
    model = side_by_side(
        *(single(op, [3, 3]) for op in ("Round", "LpNormalization")),
        *(of_rows("Imputer", replaced_value_float=marker, **fills) for marker in (-1.0, np.nan)),
    )
    path = save(model, tmp_path)
    np.testing.assert_allclose(load_onnx(path)(x), reference(path)(x), rtol=1e-6)


def test_every_operator_is_tested_and_documented():
    names = {name.rpartition(".")[2] for name in OPERATORS}
    page = (Path(__file__).parent.parent / "docs" / "onnx.md").read_text("utf-8")
    table = page.partition("## Operators")[2].partition("\n## ")[0]

    assert {n.op_type for model in (*CASES.values(), NEWEST) for n in model.graph.node} == names
    assert set(re.findall(r"`([A-Z]\w+)`", table)) == names


REFUSED = {
    "unsupported operators Det, Tan": graph([node("Tan", "x", "s"), node("Det", "s")], CUBE),
    "unsupported operator com.example.Relu": single("Relu", CUBE, domain="com.example"),
    "before it is quantised": single("QuantizeLinear", CUBE, 0.1),
    "opset 6 is not supported": single("Add", CUBE, normal(3), opset=6, broadcast=1, axis=1),
    "opset 999 is not supported": single("Relu", CUBE, opset=999),
    "'broadcast' unknown in opset 7": single("Add", CUBE, normal(4), opset=7, broadcast=1),
    "'axes' unknown in opset 18": single("ReduceMean", CUBE, axes=[1]),
    "is not in opset 18": single("Gelu", CUBE),
    "'alpha' of the wrong type": single("LeakyRelu", CUBE, alpha=1),
    "lacks its attribute 'axis'": single("Concat", CUBE),
    "wrong number of inputs": single("Clip", CUBE, 0.0, opset=9),
    "needs matrices": single("Gemm", CUBE, normal(4, 2), opset=28),
    "lacks its input 'B'": single("Gemm", [2, 2], None, normal(2)),
    "unsupported attribute 'output_shape'": single(
        "ConvTranspose", IMAGE, normal(2, 1, 2, 2), output_shape=[6, 7]
    ),
    "BatchNormalization node 'y' is in training mode": single(
        "BatchNormalization", IMAGE, *STATISTICS, training_mode=1
    ),
    "is in training mode": graph(
        [node("BatchNormalization", "x,c,c,c,c", "y,m,v,sm,sv")], IMAGE, {"c": normal(2)}, opset=9
    ),
    "Dropout node 'y' is in training mode": single("Dropout", CUBE, 0.5, True),
    "spatial=0": single("BatchNormalization", IMAGE, *STATISTICS, opset=7, spatial=0),
    "rounds a computed value to int64": single("Cast", CUBE, to=TensorProto.INT64),
    "has type float16": single("Cast", CUBE, to=TensorProto.FLOAT16),
    "tensor 'c0' has type float16": single("Add", CUBE, np.float16([1])),
    "input 'x' has type int64": graph([node("Abs")], CUBE, dtype=TensorProto.INT64),
    "only floats are supported": single("Add", CUBE, [1]),
    "computes its 'max' at run time": graph([node("Clip", "x,,x")], [1]),
    "'indices' of the wrong type": single("Gather", CUBE, [0.5]),
    "index out of range": single("Gather", CUBE, [2]),
    "secondary output": graph([node("Dropout", "x", "t,y")], CUBE),
    "mode='cubic'": single("Resize", IMAGE, None, [1.0, 1.0, 2.0, 2.0], mode="cubic"),
    "rounding sets the size": single("Resize", IMAGE, None, [1.0, 1.0, 1.4, 2.0]),
    "one place twice": scatter("ScatterElements", [[3, 0, 3], [3, 3, 0]]),
    "end early": recurrent("GRU", 3, 1, "b,n", length=2),
    "activations=": recurrent("GRU", 3, activations=["Relu", "Tanh"]),
    "auto_pad with dilations": pool("MaxPool", auto_pad="SAME_UPPER", dilations=[2, 2]),
    "auto_pad with ceil_mode": pool("MaxPool", auto_pad="VALID", strides=[2, 2], ceil_mode=1),
    "uneven auto_pad": single(
        "ConvTranspose", IMAGE, normal(2, 1, 2, 2), opset=10, auto_pad="SAME_UPPER"
    ),
    "both auto_pad and pads": pool("MaxPool", auto_pad="VALID", pads=[1, 1, 1, 1]),
    "all padding": pool("MaxPool", pads=[2, 0, 0, 0]),
    "mismatched kernel": single("Conv", IMAGE, normal(1, 2, 2, 2), kernel_shape=[3, 3]),
    "cannot broadcast [2, 1, 1, 1]": single("PRelu", CUBE, normal(2, 1, 1, 1)),
    "invalid for inputs of shape [2, 3, 4], [5, 2]": single("MatMul", CUBE, normal(5, 2)),
    "over the limit": single("Expand", [1], [10**6, 10**6]),
    "NaN or infinite": single("Add", CUBE, [float("nan")]),
    "not a fixed mask": masked(HIDING, "Relu"),
    "not a fixed mask on the logits": masked(HIDING, "Identity"),
    "hides a whole row": masked(HIDING, axis=0),
    "hides a whole row from": attend(np.float32([[-3e38, 0, 0, 0]] * 3), is_causal=1),
    "mask that does not cover the keys": attend(SEEN[:, :1]),
    "lacks a number of heads": attend(shape=CUBE, keys=CUBE),
    "cache of past keys": single(
        "Attention", HEADS, *[normal(*HEADS)] * 2, None, *[normal(*HEADS)] * 2, opset=23
    ),
    "cannot form 3 groups": single("GroupNormalization", IMAGE, *STATISTICS[:2], num_groups=3),
    "norm='MAX'": of_rows("Normalizer"),
    "replaces -99.9": of_rows("Imputer", imputed_value_floats=[0.0], replaced_value_float=-99.9),
    "input that is not boolean": graph([node("And", "x,x", "b"), node("Where", "b,x,x")], CUBE),
    "setting that is NaN": single("Clip", CUBE, float("nan")),
    "axis 1 of input 'x' has no fixed size": single("Relu", ["batch", "length"]),
    "defines 'y' twice": graph([node("Relu"), node("Abs")], CUBE),
    "uses 'w' but never defines it": graph([node("Add", "x,w")], CUBE),
    "has a cycle": graph([node("Add", "x,t"), node("Relu", "y", "t")], CUBE),
    "no output depends on the input": graph([node("Relu", "c")], CUBE, {"c": [1.0]}),
    "output 'y' holds no floats": single("Greater", CUBE, 0.0),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_what_is_not_implemented_is_refused_by_name(cause, tmp_path):
    path = save(REFUSED[cause], tmp_path)
    with pytest.raises(ValueError, match=f"^{re.escape(str(path))}: .*{re.escape(cause)}[^\n]*$"):
        load_onnx(path)
