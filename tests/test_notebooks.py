"""Each notebook runs from top to bottom, warns of nothing, and draws a figure."""

import importlib.util
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))

# Matplotlib can warn while it builds its font cache, so that is done before the kernel starts.
EXECUTE = """
import sys
import matplotlib.font_manager, nbclient, nbformat

notebook = nbformat.read(sys.argv[1], as_version=4)
nbclient.NotebookClient(notebook, kernel_name="tested", timeout=600).execute()
nbformat.write(notebook, sys.argv[2])
"""


def private_environment(folder):
    """Settings of Jupyter, IPython and Matplotlib in `folder`, and this Python as the kernel."""
    kernel = folder / "kernels" / "tested"
    kernel.mkdir(parents=True)
    command = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    spec = {"argv": command, "display_name": "tested", "language": "python"}
    (kernel / "kernel.json").write_text(json.dumps(spec), "utf-8")

    # Under pytest, ipykernel would not pass on what compiled code, such as XLA, writes to stderr.
    dropped = ("JUPYTER", "IPYTHON", "MPL", "PYTEST_CURRENT_TEST", "PYTHONWARNINGS")
    kept = {name: value for name, value in os.environ.items() if not name.startswith(dropped)}
    homes = ["JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "IPYTHONDIR", "MPLCONFIGDIR"]
    return kept | dict.fromkeys(homes, str(folder)) | {"PYTHONPATH": str(ROOT)}


@pytest.mark.slow
@pytest.mark.parametrize("notebook", NOTEBOOKS, ids=lambda path: path.stem)
def test_notebook_runs_without_warnings_and_draws(notebook, tmp_path):
    if not importlib.util.find_spec("nbclient"):
        pytest.skip("it needs the notebooks extra, which `scripts/run.py slow` installs")
    for path in (notebook, notebook.with_name("classifier.py")):
        shutil.copy(path, tmp_path)
    finished = subprocess.run(
        [sys.executable, "-c", EXECUTE, notebook.name, "executed.ipynb"],
        cwd=tmp_path,
        env=private_environment(tmp_path / "settings"),
        capture_output=True,
        text=True,
    )
    assert finished.returncode == 0, finished.stderr

    cells = json.loads((tmp_path / "executed.ipynb").read_text("utf-8"))["cells"]
    outputs = [output for cell in cells for output in cell.get("outputs", [])]
    assert not [output["text"] for output in outputs if output.get("name") == "stderr"]
    assert any("image/png" in output.get("data", {}) for output in outputs)
