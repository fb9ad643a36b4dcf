"""The examples in the README and the manual run, and their links lead somewhere."""

import os
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import pacjax
from onnx_graphs import normal, save, single
from pacjax._commands import QUESTIONS
from pacjax.io._data.datasets import Layout, read_dataset

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
SETS_UP = "python3 scripts/run.py"


def blocks(page, language):
    found = BLOCK.findall(page.read_text("utf-8"))
    return [text for kind, text in found if kind == language and not text.startswith(SETS_UP)]


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def pages_with(language):
    pages = [page for page in PAGES if blocks(page, language)]
    return pytest.mark.parametrize("page", pages, ids=name_of)


def test_no_example_goes_unrun():
    for page in PAGES:
        for language, text in BLOCK.findall(page.read_text("utf-8")):
            # The first has a test below, and the second in test_torch.py.
            elsewhere = ("files.md", "text"), ("guide.md", "py")
            assert language in ("python", "sh") or (page.name, language) in elsewhere
            if text.startswith(SETS_UP):
                commands = {line.partition("#")[0].strip() for line in text.splitlines()}
                assert commands <= {*(ROOT / ".ci" / "run").read_text().splitlines()}


def test_the_sample_table_is_read(tmp_path):
    (table,) = blocks(ROOT / "docs" / "files.md", "text")
    (tmp_path / "table.csv").write_text(table)
    data = read_dataset(tmp_path / "table.csv", Layout(n_features=2, n_classes=2))
    expected = np.loadtxt(table.splitlines()[1:], delimiter=",")
    np.testing.assert_equal(np.c_[data.x, data.y], expected)


def assert_links_lead_somewhere(page, prose, files=r"[^)#\s]*"):
    for file, anchor in re.findall(rf"\]\(({files})#?([^)\s]*)\)", prose):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", line).replace(" ", "-") for line in headings]


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    assert_links_lead_somewhere(page, BLOCK.sub("", page.read_text("utf-8")))


def test_the_notebooks_link_to_pages_that_exist():
    for notebook in (ROOT / "notebooks").glob("*.ipynb"):
        assert_links_lead_somewhere(notebook, notebook.read_text("utf-8"), r"\.\./[^)#\s]*")


@pytest.mark.slow
@pages_with("python")
def test_python_examples_run_and_print_what_they_say(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for example in blocks(page, "python"):
        exec(compile(example, page.name, "exec"), {})
        printed = capsys.readouterr().out
        for comment in re.findall(r"^print\(.*  # (.*)", example, re.MULTILINE):
            assert all(part in printed for part in comment.split("...")), printed


def test_the_recipe_adds_a_kind_by_one_module_and_one_row(tmp_path, monkeypatch, run):
    monkeypatch.chdir(tmp_path)
    (recipe,) = (b for b in blocks(ROOT / "docs/architecture.md", "python") if "KIND =" in b)
    Path("ties.py").write_text(recipe)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(QUESTIONS, "How often does it tie?", {"ties": ("Bound that.", "ties")})

    model = pacjax.load_onnx(path := save(single("MatMul", [1, 2], normal(2, 2)), tmp_path))
    x = np.r_[np.zeros((3, 2)), np.random.default_rng(0).normal(size=(47, 2))]
    np.save("x.npy", x)
    assert "Rows that were drawn at random" in run("ties --help")[1]
    assert "3 of 50" in run(f"ties {path} --test x.npy --delta 0.1 --out out --bundle")[1]
    Path("x.npy").unlink()
    assert run("check out --strict")[0] == 0
    found = pacjax.load_certificate("out")
    assert found.risk_upper == pytest.approx(stats.beta.isf(0.1, 4, 47), rel=1e-9)
    assert not pacjax.check(replace(found, ties=2), model, test=x)


@pytest.fixture(scope="module")
def example_files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("examples")
    for pattern in ("*.py", "*.vnnlib"):
        for path in (ROOT / "examples").glob(pattern):
            shutil.copy(path, folder)
    subprocess.run([sys.executable, "make_files.py"], cwd=folder, check=True)
    return folder


@pytest.mark.slow
@pages_with("sh")
def test_commands_run(page, example_files, tmp_path):
    folder = shutil.copytree(example_files, tmp_path / "examples")
    script = "".join(blocks(page, "sh"))
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = os.environ | {"PATH": path}
    subprocess.run(["bash", "-ec", script], cwd=folder, env=environment, check=True, timeout=900)
