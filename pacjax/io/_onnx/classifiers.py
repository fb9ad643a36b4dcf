"""A scikit-learn export, rewritten as a network that gives only its scores.

A classifier's label is dropped only where it is known to name the highest score. Linear models
become dense layers, and normalised sigmoids one step, which in real arithmetic is a softmax that
the verifier looks behind. What does not match exactly is left alone, and is then refused by the
name of its operator.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from pacjax._extras import optional
from pacjax.io._onnx.errors import USE_PREDICTIONS, OnnxError
from pacjax.io._onnx.operators import operator_name

_LINEAR, _REGRESSOR = "ai.onnx.ml.LinearClassifier", "ai.onnx.ml.LinearRegressor"
_ZIP, _LOOK_UP = "ai.onnx.ml.ZipMap", "ai.onnx.ml.ArrayFeatureExtractor"
_NORMALISER = "ai.onnx.ml.Normalizer"
# For each operator that only passes on a value or names a class, the input that it comes from.
_COPIES = {"Identity": 0}
_NAMING = _COPIES | {"Cast": 0, "Reshape": 0, _LOOK_UP: 1}


def _attributes(node: Any) -> dict[str, Any]:
    return {a.name: optional("onnx").helper.get_attribute_value(a) for a in node.attribute}


def _is_along_classes(node: Any, default: int | None = None) -> bool:
    return _attributes(node).get("axis", default) in (1, -1)


class _Graph:
    """Finds what made a value, and adds values. Nodes that end up unused are never read."""

    def __init__(self, graph: Any) -> None:
        self.graph = graph
        self._makers = {name: node for node in graph.node for name in node.output if name}
        self._tensors = {t.name: t for t in graph.initializer if t.data_location != t.EXTERNAL}
        self.logits: dict[str, str | None] = {}
        self._names = (f"pacjax/{number}" for number in itertools.count())

    def maker(self, name: str, *operators: str) -> Any:
        node = self._makers.get(self.origin(name, _COPIES))
        found = node is not None and operator_name(node) in operators and node.input
        return node if found else None

    def origin(self, name: str, through: dict[str, int]) -> str:
        for _ in self._makers:  # a damaged graph can have a cycle
            node = self._makers.get(name)
            place = None if node is None else through.get(operator_name(node))
            if node is None or place is None or place >= len(node.input):
                break
            name = node.input[place]
        return name

    def needed_values(self) -> set[str]:
        """The values on which the outputs depend."""
        found, pending = set[str](), [output.name for output in self.graph.output]
        while pending:
            if (name := pending.pop()) not in found:
                found.add(name)
                pending += self._makers[name].input if name in self._makers else ()
        return found

    def constant(self, name: str) -> Any:
        """An initializer's value as a number or nested lists, or else None."""
        tensor = self._tensors.get(name)
        return None if tensor is None else optional("onnx").numpy_helper.to_array(tensor).tolist()

    def add_constant(self, value: Any) -> str:
        name = next(self._names)
        tensor = optional("onnx").numpy_helper.from_array(np.array(value, np.float32), name)
        self.graph.initializer.append(tensor)
        return name

    def add(self, operator: str, *inputs: str, **attributes: Any) -> str:
        name = next(self._names)
        self.graph.node.append(
            optional("onnx").helper.make_node(operator, inputs, [name], **attributes)
        )
        self._makers[name] = self.graph.node[-1]
        return name

    def replace(self, node: Any, value: str) -> None:
        """Make the node's last output a copy of another value."""
        node.CopyFrom(optional("onnx").helper.make_node("Identity", [value], [node.output[-1]]))


# Linear models.


def _coefficients(node: Any) -> tuple[np.ndarray, np.ndarray]:
    """The weights, with a row for each output, and the biases."""
    given = _attributes(node)
    absent = [0.0] * given.get("targets", 1) if operator_name(node) == _REGRESSOR else []
    bias = np.array(given.get("intercepts", absent), np.float32)
    if absent and len(absent) != len(bias):
        raise ValueError("there is not one intercept for each target")
    return np.array(given["coefficients"], np.float32).reshape(len(bias), -1), bias


def _dense(graph: _Graph, node: Any) -> str:
    weights, bias = map(graph.add_constant, _coefficients(node))
    return graph.add("Gemm", node.input[0], weights, bias, transB=1)


def _transform(node: Any) -> bytes:
    return _attributes(node).get("post_transform", b"NONE")


def _are_opposite(*rows: np.ndarray) -> bool:
    """Whether a model's two logits are (-z, z), as skl2onnx writes those of a binary one."""
    return all(len(pair) == 2 and not pair.sum(axis=0).any() for pair in rows)


def _spell_out(graph: _Graph, node: Any) -> None:
    """A linear model's scores as a dense layer, and perhaps a softmax."""
    transform = _transform(node)
    if operator_name(node) == _REGRESSOR:
        if transform == b"NONE":
            graph.replace(node, _dense(graph, node))
        return
    weights, bias = _coefficients(node)
    if len(bias) < 2 or transform not in (b"NONE", b"SOFTMAX", b"LOGISTIC"):
        return
    last = {b"SOFTMAX": "Softmax", b"LOGISTIC": "Sigmoid"}.get(transform, "Identity")
    last = "OppositeSigmoids" if last == "Sigmoid" and _are_opposite(weights, bias) else last
    _, scores = node.output
    graph.replace(node, graph.add(last, _dense(graph, node)))
    for later in graph.graph.node if last in ("Softmax", "OppositeSigmoids") else ():
        # Probabilities already sum to 1.
        if list(later.input) == [scores] and _is_l1_normaliser(later):
            graph.replace(later, scores)


# Probabilities that are sigmoids over their sum.


def _is_l1_normaliser(node: Any) -> bool:
    return operator_name(node) == _NORMALISER and _attributes(node) == {"norm": b"L1"}


def _split_guard(graph: _Graph, name: str) -> tuple[str, str | None]:
    """(a, s) if the value is a + c · [s = 0], as SGDClassifier guards its sum; else (it, None)."""
    if add := graph.maker(name, "Add"):
        scaled = graph.maker(add.input[1], "Mul")
        guard = scaled.input[0] if scaled and graph.constant(scaled.input[1]) else add.input[1]
        for operator in ("Cast", "Not", "Cast"):
            if not (node := graph.maker(guard, operator)):
                return name, None
            guard = node.input[0]
        return add.input[0], guard
    return name, None


def _normalised_parts(graph: _Graph, name: str) -> str | None:
    """a, if the value is a over its sum along the classes, at least wherever a is positive."""
    if (node := graph.maker(name, _NORMALISER)) and _is_l1_normaliser(node):
        return graph.origin(node.input[0], _COPIES)
    if not (quotient := graph.maker(name, "Div")):
        return None
    (parts, first), (total, second) = (_split_guard(graph, value) for value in quotient.input)
    if not {first, second} <= {None, total} or not (summed := graph.maker(total, "ReduceSum")):
        return None
    given = _attributes(summed)
    axes = graph.constant(summed.input[1]) if summed.input[1:] else given.get("axes")
    parts, terms = graph.origin(parts, _COPIES), graph.origin(summed.input[0], _COPIES | {"Abs": 0})
    return parts if axes == [1] and given.get("keepdims", 1) and parts == terms else None


def _one_minus(graph: _Graph, name: str) -> str | None:
    node = graph.maker(name, "Sub")
    return node.input[1] if node and graph.constant(node.input[0]) == 1 else None


def _is_binary(graph: _Graph, name: str) -> bool:
    """Whether a value is the pair of sigmoids of (-z, z), which already sum to 1."""
    if linear := graph.maker(name, _LINEAR):
        return _are_opposite(*_coefficients(linear))
    sigmoid = graph.maker(name, "Sigmoid")
    add = sigmoid and graph.maker(sigmoid.input[0], "Add")
    product = add and graph.maker(add.input[0], "MatMul")
    tensors = [graph.constant(node.input[1]) for node in (product, add)] if product else []
    return bool(product) and all(np.ndim(t) and _are_opposite(np.transpose(t)) for t in tensors)


def _logit(graph: _Graph, name: str) -> str | None:
    """A value whose sigmoid this one is, if it is put together from sigmoids."""
    if name not in graph.logits:
        graph.logits[name] = _new_logit(graph, name)
    return graph.logits[name]


def _new_logit(graph: _Graph, name: str) -> str | None:
    if sigmoid := graph.maker(name, "Sigmoid"):
        return sigmoid.input[0]
    if linear := graph.maker(name, _LINEAR):
        is_logistic = _transform(linear) == b"LOGISTIC" and len(_coefficients(linear)[1]) > 1
        is_scores = graph.origin(name, _COPIES) == linear.output[1]
        return _dense(graph, linear) if is_logistic and is_scores else None
    if (other := _one_minus(graph, name)) and (z := _logit(graph, other)):
        return graph.add("Neg", z)
    if (parts := _normalised_parts(graph, name)) and _is_binary(graph, parts):
        return _logit(graph, parts)
    if moved := graph.maker(name, "Slice", "Concat"):
        count = len(moved.input) if moved.op_type == "Concat" else 1
        logits = [z for part in moved.input[:count] if (z := _logit(graph, part))]
        if len(logits) == count:
            return graph.add(moved.op_type, *logits, *moved.input[count:], **_attributes(moved))
    inverse = graph.maker(name, "Reciprocal")  # 1 / (exp(z · -1) + 1)
    add = inverse and graph.maker(inverse.input[0], "Add")
    power = add and graph.constant(add.input[1]) == 1 and graph.maker(add.input[0], "Exp")
    negated = power and graph.maker(power.input[0], "Mul")
    return negated.input[0] if negated and graph.constant(negated.input[1]) == -1 else None


# Labels.


def _rankings(graph: _Graph, scores: str) -> list[str]:
    """The scores, and the values behind them that put the classes in the same order."""
    found = [graph.origin(scores, _COPIES)]
    if (parts := _normalised_parts(graph, scores)) and _logit(graph, parts):
        found.append(parts)
    elif node := graph.maker(scores, _NORMALISER):
        found.append(graph.origin(node.input[0], _COPIES))
    rising = graph.maker(found[-1], "Sigmoid", "Softmax")
    if rising and _is_along_classes(rising, default=1):
        found.append(graph.origin(rising.input[0], _COPIES))
    return found


def _scores_of(graph: _Graph, label: str, scores: str) -> str | None:
    """A score for each class, of which the label names the highest. It is `scores` if it can be."""
    label = graph.origin(label, _NAMING)
    top, linear = graph.maker(label, "ArgMax"), graph.maker(label, _LINEAR)
    if top and _is_along_classes(top):
        ranked = graph.origin(top.input[0], _COPIES)
    elif linear and linear.output[0] == label:
        ranked = linear.output[1]
    else:
        return None

    pair = graph.maker(ranked, "Concat")
    negated = pair and len(pair.input) == 2 and graph.maker(pair.input[0], "Mul")
    opposite = negated and graph.constant(negated.input[0]) == -1 and negated.input[1]
    if opposite and opposite == pair.input[1] and _logit(graph, opposite):
        raise OnnxError(
            "the file sets a probability against its negative, so it always gives the second "
            "class, as skl2onnx writes a one-vs-rest model with raw_scores; export it without "
            "that option"
        )
    parts = _normalised_parts(graph, scores)
    if ranked in _rankings(graph, scores):
        # A binary LinearClassifier becomes a softmax as it is spelled out.
        is_due = parts and not (linear and _is_binary(graph, parts))
        takes_rows = len(graph.graph.input[0].type.tensor_type.shape.dim) == 2
        z = parts and is_due and takes_rows and _logit(graph, parts)
        if not (parts and z):
            return scores
        return graph.add("OppositeSigmoids" if _is_binary(graph, parts) else "SigmoidsOverSum", z)
    if ranked == parts:
        # One-vs-rest divides margins by their sum, which reverses them wherever that is negative.
        joined = graph.maker(parts, "Concat")
        if joined and _one_minus(graph, joined.input[0]):
            raise OnnxError(
                "the file takes a binary one-vs-rest model's score for a probability, so its label "
                "may change at 0.5 where scikit-learn's does at 0; export the estimator by "
                "itself, without OneVsRestClassifier"
            )
        return ranked
    # A binary model with no probabilities gives only the second of its scores, (-z, z).
    column = graph.maker(scores, _LOOK_UP)
    if column and column.input[0] == ranked and graph.constant(column.input[1]) == 1:
        return ranked if linear and _are_opposite(*_coefficients(linear)) else None
    return None


def _class_tables(graph: _Graph) -> list[Sequence[Any]]:
    """Labels are matched to scores in sorted order, so a table in another must not be dropped."""
    tables: list[Sequence[Any]] = []
    for node in graph.graph.node:
        if operator_name(node) in (_LINEAR, _ZIP):
            tables += [v for k, v in _attributes(node).items() if k.startswith("classlabels")]
        elif operator_name(node) == _LOOK_UP:
            names_class = graph.maker(graph.origin(node.input[1], _NAMING), "ArgMax", _LINEAR)
            tables += [graph.constant(node.input[0])] if names_class else []
    if not all(a < b for table in tables for a, b in itertools.pairwise(table)):
        raise OnnxError(
            "the classes are not in sorted order, in which labels are matched to scores; export "
            f"the model as scikit-learn fitted it, or {USE_PREDICTIONS}"
        )
    return tables


def _drop_labels(graph: _Graph) -> int | None:
    """Returns the number of classes that the label chose among, if the file lists them."""
    outputs = graph.graph.output
    for output in outputs:
        if zipped := graph.maker(output.name, _ZIP):
            _class_tables(graph)
            output.name = zipped.input[0]
    if len(outputs) != 2:
        return None
    label, scores = (output.name for output in outputs)
    if kept := _scores_of(graph, label, scores):
        tables = _class_tables(graph)
        outputs[1].name = kept
        del outputs[0]
        return max(map(len, tables), default=None)
    is_whole = outputs[0].type.tensor_type.elem_type == optional("onnx").TensorProto.INT64
    decision = graph.origin(label, _NAMING | {"Clip": 0})
    if is_whole and graph.maker(decision, "ai.onnx.ml.Binarizer", "Sign"):
        raise OnnxError(
            "the model is multi-label: it says yes or no to each class, and does not choose one; "
            f"for each class in turn, {USE_PREDICTIONS}"
        )
    return None


def keep_only_scores(model: Any) -> int | None:
    """Drop a classifier's labels, and put linear models in standard operators, in place.

    Returns:
        The number of classes, if a label was dropped and the file lists them.
    """
    if model.functions:
        return None  # they could redefine any of these operators
    graph, classes = _Graph(model.graph), None
    try:
        classes = _drop_labels(graph)
        needed = graph.needed_values()
        for node in list(model.graph.node):
            if operator_name(node) == _REGRESSOR:
                _spell_out(graph, node)
            elif operator_name(node) == _LINEAR and needed & {*node.output} == {node.output[1]}:
                _class_tables(graph)
                _spell_out(graph, node)
    except OnnxError:
        raise
    except (ValueError, TypeError, LookupError, RecursionError):
        pass  # not as scikit-learn writes it, so it is refused as it stands
    return classes
