"""The examples in the README and the manual run, and the package keeps its shape."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda p: p.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for example in examples(page):
        exec(compile(example, page.name, "exec"), {})


def test_importing_changes_no_setting_and_loads_no_extra():
    check = "import jax; a = dict(jax.config.values); import pacjax.cli; b = jax.config.values; "
    check += "assert all(b[key] == value for key, value in a.items()); "
    check += "import sys; assert not {'xarray', 'zarr', 'matplotlib', 'onnx'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)


def test_only_the_comparisons_of_a_certificate_import_the_published_formulas():
    def imports_published(path):
        nodes = ast.walk(ast.parse(path.read_text("utf-8")))
        lines = [ast.unparse(n) for n in nodes if isinstance(n, ast.Import | ast.ImportFrom)]
        return any("published" in line for line in lines)

    package = ROOT / "pacjax"
    users = {path.relative_to(package) for path in package.rglob("*.py") if imports_published(path)}
    inner = {path.as_posix() for path in users if path.parts[0] not in ("cli", "__init__.py")}
    assert inner == {"certificates/_comparisons.py"}
