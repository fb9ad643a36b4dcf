"""A scikit-learn export, rewritten as a network that gives only its scores.

Each rewrite keeps the scores as they are in real arithmetic. What does not match one exactly is
left alone, and is then refused by the name of its operator.
"""

import itertools
from typing import Any

import numpy as np

from pacjax._extras import optional
from pacjax.io._onnx.nodes import operator_name

_LINEAR, _ZIP = "ai.onnx.ml.LinearClassifier", "ai.onnx.ml.ZipMap"
_LOOK_UP = "ai.onnx.ml.ArrayFeatureExtractor"
# For each operator that only passes on a value or names a class, the input that it comes from.
_COPIES = {"Identity": 0}
_NAMING = _COPIES | {"Cast": 0, "Reshape": 0, _LOOK_UP: 1}


def _attributes(node: Any) -> dict[str, Any]:
    return {a.name: optional("onnx").helper.get_attribute_value(a) for a in node.attribute}


class _Graph:
    def __init__(self, graph: Any) -> None:
        self.graph = graph
        self._makers = {name: node for node in graph.node for name in node.output if name}

    def maker(self, name: str, operator: str) -> Any:
        node = self._makers.get(name)
        return node if node is not None and operator_name(node) == operator and node.input else None

    def origin(self, name: str, through: dict[str, int]) -> str:
        for _ in self._makers:  # a damaged graph can have a cycle
            node = self._makers.get(name)
            place = None if node is None else through.get(operator_name(node))
            if node is None or place is None or place >= len(node.input):
                break
            name = node.input[place]
        return name

    def is_label_of(self, label: str, scores: str) -> bool:
        """Whether one value just names the highest of the others."""
        label = self.origin(label, _NAMING)
        if top := self.maker(label, "ArgMax"):
            along_classes = _attributes(top).get("axis") in (1, -1)
            return along_classes and self.origin(top.input[0], _COPIES) == self.origin(
                scores, _COPIES
            )
        linear = self.maker(label, _LINEAR)
        scores = self.origin(scores, _COPIES | {"ai.onnx.ml.Normalizer": 0})
        return linear is not None and list(linear.output) == [label, scores]


def _has_sorted_classes(graph: Any) -> bool:
    """Labels are matched to scores in sorted order, so a table in another must not be dropped."""
    tensors = {t.name: t for t in graph.initializer if t.data_location != t.EXTERNAL}
    tables = []
    for node in graph.node:
        if operator_name(node) in (_LINEAR, _ZIP):
            tables += [v for k, v in _attributes(node).items() if k.startswith("classlabels")]
        elif operator_name(node) == _LOOK_UP:
            tables.append(optional("onnx").numpy_helper.to_array(tensors[node.input[0]]).tolist())
    return all(a < b for table in tables for a, b in itertools.pairwise(table))


def _drop_labels(graph: _Graph) -> None:
    outputs = graph.graph.output
    for output in outputs:
        if zipped := graph.maker(output.name, _ZIP):
            output.name = zipped.input[0]
    if len(outputs) == 2 and graph.is_label_of(outputs[0].name, outputs[1].name):
        del outputs[0]


def _spell_out(graph: _Graph, node: Any) -> None:
    """A linear classifier's scores as a dense layer, and perhaps a softmax."""
    onnx, given = optional("onnx"), _attributes(node)
    bias = np.array(given.get("intercepts", ()), np.float32)
    weights, transform = np.array(given["coefficients"], np.float32), given.get("post_transform")
    weights = weights.reshape(len(bias), -1)
    # The logistic function of (-z, z) is the softmax of half of it.
    mirrored = len(bias) == 2 and not (weights.sum(axis=0).any() or bias.sum())
    halved = transform == b"LOGISTIC" and mirrored
    if len(bias) < 2 or not (halved or transform in (None, b"NONE", b"SOFTMAX")):
        return
    x, (_, scores) = node.input[0], node.output
    w, b, z = (f"{scores}/{part}" for part in ("weights", "bias", "logits"))
    graph.graph.initializer.extend(map(onnx.numpy_helper.from_array, (weights, bias), (w, b)))
    factor = 0.5 if halved else 1.0
    dense = onnx.helper.make_node("Gemm", [x, w, b], [z], transB=1, alpha=factor, beta=factor)
    graph.graph.node.append(dense)
    last = "Softmax" if halved or transform == b"SOFTMAX" else "Identity"
    node.CopyFrom(onnx.helper.make_node(last, [z], [scores]))
    for later in graph.graph.node:
        # Probabilities already sum to 1.
        sums_to_one = last == "Softmax" and list(later.input) == [scores]
        normalises = operator_name(later) == "ai.onnx.ml.Normalizer"
        if sums_to_one and normalises and _attributes(later) == {"norm": b"L1"}:
            later.CopyFrom(onnx.helper.make_node("Identity", [scores], list(later.output)))


def keep_only_scores(model: Any) -> None:
    """Drop a classifier's labels, and put its scores in standard operators, in place."""
    if model.functions:
        return  # they could redefine any of these operators
    graph = _Graph(model.graph)
    try:
        if _has_sorted_classes(model.graph):
            _drop_labels(graph)
            if len(model.graph.output) == 1:
                for node in [node for node in model.graph.node if operator_name(node) == _LINEAR]:
                    _spell_out(graph, node)
    except (ValueError, TypeError, LookupError):
        pass  # not as scikit-learn writes it, so it is refused as it stands
