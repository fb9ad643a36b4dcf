"""Set up a virtual environment for this Python, such as `.venv-3.11`, then run a task in it.

python3 scripts/run.py demo [OPTIONS]        the demo
python3 scripts/run.py test [OPTIONS]        the tests
python3 scripts/run.py slow [OPTIONS]        the slow tests, the manual's examples and the notebooks
python3 scripts/run.py torch                 the tests that need PyTorch, which it installs
python3 scripts/run.py lint                  Ruff and mypy
python3 scripts/run.py python ARGUMENTS      anything else, such as a benchmark
"""

import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
ENVIRONMENT = ROOT / ".venv-{}.{}".format(*sys.version_info)
PYTHON = ENVIRONMENT / ("Scripts/python.exe" if os.name == "nt" else "bin/python")

PYTEST = "-m pytest --numprocesses=2 --dist=loadfile"

# For each task, the extras that it needs and its commands.
TASKS = {
    "demo": ("", ["-m pacjax demo"]),
    "test": ("[test]", [PYTEST]),
    "slow": ("[test,notebooks]", [f"{PYTEST} -m slow"]),
    "torch": ("[test,torch]", ["-m pytest --numprocesses=2 -m slow tests/test_torch.py"]),
    "lint": ("[test,lint]", ["-m ruff check", "-m ruff format --check", "-m mypy"]),
    "python": ("[test]", [""]),
}


def install(extras: str) -> None:
    """Install the project, unless that was done with the same requirements."""
    recipe = b"".join((ROOT / name).read_bytes() for name in ("pyproject.toml", "constraints.txt"))
    stamp = ENVIRONMENT / hashlib.sha256(recipe + f"{ROOT}{extras}".encode()).hexdigest()
    if stamp.exists():
        return
    print(f"Installing pacjax{extras} in {ENVIRONMENT}", file=sys.stderr)
    if not any(ENVIRONMENT.glob("*/pip*")):
        venv.create(ENVIRONMENT, with_pip=True, symlinks=os.name != "nt")
    pip = [PYTHON, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    target = ["--constraint", "constraints.txt", "--editable", f".{extras}"]
    subprocess.run([*pip, "--no-compile", *target], cwd=ROOT, stdout=sys.stderr, check=True)
    # pip would compile on one core. Like pip, pass over a file that does not compile.
    sources = ENVIRONMENT, ROOT / "pacjax"
    subprocess.run([PYTHON, "-m", "compileall", "-qq", "-j0", *sources], check=False)
    stamp.touch()


def main(task: str = "", *options: str) -> int:
    if task not in TASKS:
        print(__doc__, file=sys.stderr)
        return 2
    extras, commands = TASKS[task]
    try:
        install(extras)
        for command in commands:
            subprocess.run([PYTHON, *command.split(), *options], cwd=ROOT, check=True)
    except subprocess.CalledProcessError as failure:
        return failure.returncode
    return 0


if __name__ == "__main__":
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("pacjax needs Python 3.11 or later.")
    sys.exit(main(*sys.argv[1:]))
