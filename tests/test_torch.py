"""Real PyTorch modules, against PyTorch's own outputs. `scripts/run.py torch` installs it."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from sklearn.datasets import load_digits

import pacjax
from pacjax import verify

pytestmark = pytest.mark.slow
torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional
ROOT = Path(__file__).parent.parent


class Doing(nn.Module):
    def __init__(self, function, *parts):
        super().__init__()
        self.function, self.parts = function, nn.ModuleList(parts)

    def forward(self, x):
        return self.function(x, *self.parts)


def convolutional():
    torch.manual_seed(0)
    layers = nn.Conv2d(1, 4, 3, 2, 1), nn.BatchNorm2d(4), nn.ReLU(), nn.Dropout(0.1), nn.Flatten()
    return nn.Sequential(*layers, nn.Linear(64, 10))


def images(count):
    return torch.rand(count, 1, 8, 8, generator=torch.Generator().manual_seed(1))


def test_it_is_evaluated_and_the_module_is_left_as_it_was():
    module, x = convolutional(), images(20)
    module[3].eval()
    before, random = {k: v.clone() for k, v in module.state_dict().items()}, torch.get_rng_state()
    model, said = pacjax.from_torch(module, x[0].numpy()), pacjax.predict(module, x, batch_size=8)
    assert [part.training for part in module] == [True, True, True, False, True, True]
    assert all(torch.equal(v, before[k]) for k, v in module.state_dict().items())
    assert torch.equal(random, torch.get_rng_state())
    expected = module.eval()(x).detach().numpy()
    np.testing.assert_allclose(jax.vmap(model)(x.numpy()), expected, atol=1e-6)
    assert said.classes.tolist() == expected.argmax(axis=1).tolist()


def scattered(x):
    places = torch.tensor([[4, 0, 2, 7]]).expand(len(x), 4)
    return torch.zeros(len(x), 9).scatter(1, places, x[:, 0, [0, 1, 1, 5], [3, 2, 7, 0]])


MODULES = {
    "indexing and scatter": lambda: Doing(scattered),
    "bilinear": lambda: nn.Sequential(
        nn.Upsample(scale_factor=2, mode="bilinear"),
        nn.Conv2d(1, 1, 3),
        nn.Upsample(size=(5, 9), mode="bilinear", align_corners=True),
    ),
    "LSTM": lambda: Doing(
        lambda x, layer: layer(x[:, 0, :2])[0][:, -1], nn.LSTM(8, 4, batch_first=True)
    ),
    "GRU": lambda: Doing(
        lambda x, layer: layer(x[:, 0, :2])[1][-1], nn.GRU(8, 4, batch_first=True)
    ),
}


@pytest.mark.parametrize("name", MODULES)
def test_what_the_exporter_writes_is_read_and_verified(name):
    torch.manual_seed(0)
    module, x = MODULES[name](), images(1)
    model, near = pacjax.from_torch(module, x), x + 0.02 * torch.randn(500, 1, 8, 8).sign()
    lower, upper = verify.output_bounds(model, x[0].numpy() - 0.02, x[0].numpy() + 0.02)
    y = module(near).flatten(1).detach().numpy()
    assert ((lower[None] <= y + 1e-8) & (y - 1e-8 <= upper[None])).all()
    assert (upper - lower).max() < 5 * np.ptp(y, axis=0).max()


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: torch.special.zeta(x, x), "cannot export.*zeta"),
        (lambda x: x.flatten(1).topk(3).values, "unsupported operator TopK"),
        (lambda x: 2 * x - x.mean(dim=0), "other rows of its batch"),
        (lambda x: x @ torch.ones(3), "neither as a batch nor as one row"),
    ],
)
def test_what_cannot_be_converted_says_why(function, message):
    with pytest.raises(ValueError, match=message):
        pacjax.from_torch(Doing(function), images(4))


def test_tensors_are_taken_as_arrays():
    module, x = convolutional(), images(60).requires_grad_()
    said = pacjax.predict(module, x)
    labels = torch.tensor(said.classes).roll(1)
    wrong = (said.classes != labels.numpy()).sum()
    expected = pacjax.bounds.clopper_pearson(torch.tensor(wrong), 60, torch.tensor(0.05).double())
    found = pacjax.certify_predictions(torch.tensor(said.classes), labels)
    assert found.risk_upper == pytest.approx(expected)
    model = pacjax.from_torch(module, x)
    assert pacjax.certify(model, (x, labels)).errors == found.errors == wrong


def test_every_other_entry_point_names_from_torch():
    module, x = convolutional(), images(50).numpy()
    calls = [
        lambda: pacjax.robust(module, x, n_labels=5, radius=0.1),
        lambda: pacjax.certify(lambda x: module(x[None])[0], (x, np.zeros(50, int))),
        lambda: pacjax.certify_noise(module, x),
        lambda: verify.output_bounds(nn.Flatten(), x[0], x[0]),
        lambda: verify.margin(lambda x: F.relu(x), x[0], x[0], 0),
        lambda: pacjax.predict(module, x, score="radius"),
    ]
    for call in calls:
        with pytest.raises((TypeError, ValueError), match="from_torch"):
            call()


def test_the_guide_s_lines_certify_a_trained_network_from_a_wheel(tmp_path):
    x, y = load_digits(return_X_y=True)
    x, y, module = torch.tensor(x / 16).float().view(-1, 1, 8, 8), torch.tensor(y), convolutional()
    adam = torch.optim.Adam(module.parameters(), 0.02)
    for _ in range(150):
        adam.zero_grad()
        F.cross_entropy(module(x[::2]), y[::2]).backward()
        adam.step()
    torch.save((module, x[1::2], y[1::2]), tmp_path / "trained.pt")
    (lines,) = re.findall(r"(?ms)^```py\n(.*?)^```", (ROOT / "docs/guide.md").read_text("utf-8"))
    load = "module, images, labels = torch.load('trained.pt', weights_only=False)"
    program = f"import pacjax, torch\n{load}\n{lines}print(pacjax.__file__, certificate.risk_upper)"

    def python(*words):
        environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
        return subprocess.check_output(
            [sys.executable, *words], cwd=tmp_path, env=environment, text=True
        )

    shutil.copytree(ROOT / "pacjax", tmp_path / "source" / "pacjax")
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, tmp_path / "source")
    python("-m", "pip", "install", "--quiet", "--no-deps", "--target=site", "./source")
    place, bound = python("-c", program).split()
    assert (Path(place).is_relative_to(tmp_path), 0.01 < float(bound) < 0.2) == (True, True)
    assert "Passed" in python("-m", "pacjax", "check", "robust", "--strict")
    assert not any(str(ROOT).encode() in p.read_bytes() for p in tmp_path.glob("robust/**/*.*"))
