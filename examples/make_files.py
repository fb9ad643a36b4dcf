"""Write a model and its data beside this script, for trying the commands on.

The data is the UCI Statlog (Shuttle) set, under CC BY 4.0: see pacjax/cli/data/NOTICE. It needs the
`onnx` extra.

| file | contents |
|---|---|
| model.onnx | a 9-32-32-2 ReLU network |
| train.csv | 4,000 of the rows that it was trained on |
| held_out.csv | 5,000 other rows |
| few.csv | the first 20 of those |
| unlabelled.csv | 15,000 more, without their labels |
| answers.csv | those labels, for label_rows.py |
| predictions.csv | the model's class and confidence for held_out.csv, and the labels |
| pool.csv | its class and confidence for unlabelled.csv |
| quantised.onnx | the network with its weights rounded to four bits |
"""

from pathlib import Path

import numpy as np
import onnx

import pacjax
from pacjax.cli import _shuttle

FOLDER = Path(__file__).parent
FEATURES = [f"sensor_{i}" for i in range(1, 10)]
CLASSES = np.array(["normal", "outlier"])
NETWORK = """
<ir_version: 10, opset_import: ["": 18]>
shuttle (float[batch, 9] x) => (float[batch, 2] scores) {
    z0 = Gemm(x, w0, b0)
    h0 = Relu(z0)
    z1 = Gemm(h0, w1, b1)
    h1 = Relu(z1)
    scores = Gemm(h1, w2, b2)
}"""


def write(name: str, header: list[str], *columns: np.ndarray) -> None:
    rows = np.column_stack([column.astype(str) for column in columns])
    np.savetxt(FOLDER / name, rows, "%s", ",", header=",".join(header), comments="")


def main() -> None:
    design, test = _shuttle.load(seed=0)
    model = onnx.parser.parse_model(NETWORK)
    for i, layer in enumerate(_shuttle.train(design, seed=0, progress=lambda *_: None)):
        for name, values in zip("wb", layer, strict=True):
            tensor = onnx.numpy_helper.from_array(np.asarray(values, np.float32), f"{name}{i}")
            model.graph.initializer.append(tensor)
    onnx.save(model, FOLDER / "model.onnx")
    for tensor in model.graph.initializer:
        step = abs(values := onnx.numpy_helper.to_array(tensor)).max() / 7
        tensor.CopyFrom(onnx.numpy_helper.from_array((values / step).round() * step, tensor.name))
    onnx.save(model, FOLDER / "quantised.onnx")

    write("train.csv", [*FEATURES, "label"], design.x[:4000], CLASSES[design.y[:4000]])
    write("held_out.csv", [*FEATURES, "label"], test.x[:5000], CLASSES[test.y[:5000]])
    write("few.csv", [*FEATURES, "label"], test.x[:20], CLASSES[test.y[:20]])
    write("unlabelled.csv", FEATURES, test.x[5000:])
    write("answers.csv", ["label"], CLASSES[test.y[5000:]])

    said = pacjax.predict(pacjax.load_onnx(FOLDER / "model.onnx"), test.x, names=CLASSES)
    header, known, pool = ["prediction", "confidence"], said[:5000], said[5000:]
    truth = CLASSES[test.y[:5000]]
    write("predictions.csv", [*header, "label"], known.classes, known.confidence, truth)
    write("pool.csv", header, pool.classes, pool.confidence)


if __name__ == "__main__":
    main()
