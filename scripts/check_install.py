"""Install pacjax from a wheel and from a git URL, each in a clean environment.

The wheel then runs the README's examples, the demo, and a check of what that saved. This takes the
working tree as it stands, less what git ignores, and leaves nothing behind.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PIP = ["-m", "pip", "--quiet", "--disable-pip-version-check"]


def run(*command: str | Path, cwd: Path) -> str:
    # Nothing may reach the checkout, or compiled programs from an earlier run.
    clean = {"PYTHONPATH": "", "JAX_ENABLE_COMPILATION_CACHE": "false"}
    return subprocess.check_output(command, cwd=cwd, env=os.environ | clean, text=True)


def snapshot(work: Path) -> Path:
    """A new repository with one commit of the working tree."""
    repository = work / "source.git"
    run("git", "init", "--quiet", "--bare", repository, cwd=work)
    git = ["git", f"--git-dir={repository}", f"--work-tree={ROOT}"]
    run(*git, "add", "--all", cwd=work)
    author = ["-c", "user.name=pacjax", "-c", "user.email=", "-c", "commit.gpgsign=false"]
    run(*git, *author, "commit", "--quiet", "--message=Snapshot", cwd=work)
    return repository


def run_examples(python: Path, folder: Path) -> None:
    """A comment after `print` gives parts of what is printed, with "..." between them."""
    examples = re.findall(r"(?ms)^```python\n(.*?)^```", (ROOT / "README.md").read_text("utf-8"))
    if not examples:
        sys.exit("The README has no examples.")
    for example in examples:
        printed = run(python, "-c", example, cwd=folder)
        promised = "...".join(re.findall(r"(?m)^print\(.*  # (.*)", example))
        if not all(part in printed for part in promised.split("...")):
            sys.exit(f"The README promises {promised!r}, but its example prints {printed!r}.")


def install(requirement: str, folder: Path) -> Path:
    """Install into a new environment, and return that environment's Python."""
    venv.create(folder, with_pip=True, symlinks=os.name != "nt")
    programs = folder / ("Scripts" if os.name == "nt" else "bin")
    python = programs / "python"
    run(python, *PIP, "install", "--constraint", ROOT / "constraints.txt", requirement, cwd=folder)

    package = Path(run(python, "-c", "import pacjax; print(*pacjax.__path__)", cwd=folder).strip())
    if not package.is_relative_to(folder) or not (package / "py.typed").exists():
        sys.exit(f"{package} is outside the new environment, or has no py.typed.")
    run(programs / "pacjax", "bound", "clopper-pearson", "--errors=1", "--n=9", cwd=folder)
    return python


def use(python: Path, folder: Path) -> None:
    programs = python.parent
    run_examples(python, folder)
    certificate = json.loads(run(programs / "pacjax", "demo", "--json", "--out=demo", cwd=folder))
    run(programs / "pacjax", "check", "demo", "--strict", cwd=folder)
    if not certificate["risk_upper"] < min(certificate["plain_upper"], 0.2):
        sys.exit(f"The demo gave a poor certificate: {certificate}")
    print(f"From the {folder.name}: {certificate['claim']}")


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        work = Path(name).resolve()
        url = f"git+{snapshot(work).as_uri()}"
        python = install(url, work / "repository")
        run(python, *PIP, "wheel", "--no-deps", "--no-cache-dir", url, cwd=work)
        (wheel,) = work.glob("*.whl")
        use(install(str(wheel), work / "wheel"), work / "wheel")


if __name__ == "__main__":
    main()
