"""Files that other programs wrote. scripts/make_onnx_exports.py makes those in tests/data."""

from pathlib import Path

import numpy as np
import pytest

from onnx_graphs import assert_matches
from pacjax import load_onnx
from shared_files import shared

DATA = Path(__file__).parent / "data"
EXPORTERS = ["torch", "torch_legacy", "keras_torch", "keras_tensorflow"]
FOLDERS = "acasxu cifar10_resnet eran marabou mnistfc oval21 rl verivital vnncomp_test"


@pytest.mark.parametrize(
    "name", ["sklearn_scores", *(f"{e}_{kind}" for e in EXPORTERS for kind in ("mlp", "cnn"))]
)
def test_exports_match_onnxruntime(name):
    assert_matches(load_onnx(DATA / f"{name}.onnx"), DATA / f"{name}.onnx")


def test_a_classifier_that_outputs_labels_is_told_how_to_output_scores():
    with pytest.raises(ValueError, match=r"ArgMax.*ZipMap; export scores.*'zipmap': False"):
        load_onnx(DATA / "sklearn_labels.onnx")


@pytest.mark.slow
@pytest.mark.parametrize("folder", FOLDERS.split())
def test_benchmark_networks_match_onnxruntime(folder):
    paths = sorted(shared(f"networks/{folder}").glob("*.onnx"))
    assert paths
    for path in paths:
        if path.name == "multiInput_add.onnx":
            with pytest.raises(ValueError, match="2 inputs"):
                load_onnx(path)
        else:
            assert_matches(load_onnx(path), path, draws=5)


@pytest.mark.slow
def test_a_corrupted_file_loads_or_gets_one_clear_line(tmp_path):
    content, path = (DATA / "torch_legacy_cnn.onnx").read_bytes(), tmp_path / "model.onnx"
    rng, messages = np.random.default_rng(0), []
    for _ in range(300):
        damaged = bytearray(content)
        damaged[rng.integers(len(content))] ^= 1 << rng.integers(8)
        path.write_bytes(damaged)
        try:
            load_onnx(path)
        except ValueError as error:
            messages.append(str(error))
    assert len(messages) > 100
    assert all(m.startswith(f"{path}: ") and "; " in m and "\n" not in m for m in messages)
