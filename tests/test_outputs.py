"""An output is whole or absent, replaces only what it may, and keeps its permissions."""

import csv
import errno
import io
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from pacjax._escaping import as_cell
from pacjax._outputs import write_file, write_folder

PLOT = "sweep kl-inverse q=0:0.5:5 budget=0.1 --plot"


@pytest.fixture(autouse=True)
def _here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def mode(path):
    return os.stat(path).st_mode & 0o777


def fill_the_disk(monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device", ".some.draft")

    monkeypatch.setattr(os, "fsync", full)


def test_permissions_are_kept():
    Path("out").mkdir(0o700)
    write_folder(Path("out"), {"a": b"1"})
    Path("out/a").chmod(0o600)
    write_folder(Path("out"), {"a": b"2"}, replaceable=["a"])
    write_file(Path("out/a"), b"3", overwrite=True)
    assert (mode("out"), mode("out/a"), Path("out/a").read_bytes()) == (0o700, 0o600, b"3")


def test_a_full_disk_is_named_with_the_user_s_path_and_loses_nothing(monkeypatch):
    write_folder(Path("out"), {"a": b"old"})
    fill_the_disk(monkeypatch)
    with pytest.raises(OSError, match=r"^cannot write out: the disk is full"):
        write_folder(Path("out"), {"a": b"new"}, replaceable=["a"])
    with pytest.raises(OSError, match=r"^cannot write out.a: the disk is full"):
        write_file(Path("out/a"), b"new", overwrite=True)
    assert (os.listdir(), os.listdir("out"), Path("out/a").read_bytes()) == (["out"], ["a"], b"old")


@pytest.mark.parametrize(
    "write",
    ["write_folder(Path('out'), dict(a=b''))", "write_file(Path('out'), b'', overwrite=False)"],
)
def test_the_draft_of_a_killed_run_goes_with_the_next(write):
    program = "import os\nfrom pathlib import Path\nfrom pacjax._outputs import *\n{}\n" + write
    Path(".out.mine").touch()
    subprocess.run([sys.executable, "-c", program.format("os.fsync = lambda _: os._exit(9)")])
    assert len(os.listdir()) == 2
    subprocess.run([sys.executable, "-c", program.format("")], check=True)
    assert sorted(os.listdir()) == [".out.mine", "out"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["a.png", "a.svg", "a.pdf"])
def test_a_plot_replaces_another_file_only_when_asked(run, monkeypatch, name):
    Path(name).write_text("mine")
    for flags in ("", "--out new.csv"):
        status, _, err = run(f"{PLOT} {name} {flags}")
        assert (status, f"{name} already exists" in err, "--overwrite" in err) == (2, True, True)
    with monkeypatch.context() as patch:
        fill_the_disk(patch)
        assert f"cannot write {name}: the disk is full" in run(f"{PLOT} {name} --overwrite")[2]
    assert (os.listdir(), Path(name).read_text()) == ([name], "mine")
    assert [run(f"{PLOT} {name} {flags}")[0] for flags in ("--overwrite", "")] == [0, 0]
    assert Path(name).stat().st_size > 1000


# The command, which stalls on importing a module, and mishandles Ctrl-C there as extensions do.
STALLED = """
import runpy, signal, sys, time

class Finder:
    def find_spec(self, name, *_):
        if name == "{}":
            try:
                print(flush=True, file=sys.__stdout__)
                time.sleep(100)
            except KeyboardInterrupt:
                {}

# A job that a shell put in the background starts with Ctrl-C ignored.
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.meta_path.insert(0, Finder())
runpy.run_module("pacjax", run_name="__main__")
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("module", "reaction"),
    [
        ("jax", "pass"),
        ("xarray", "raise"),
        ("xarray", "raise ImportError"),
        ("xarray", "time.sleep(100)"),
    ],
)
def test_ctrl_c_ends_a_command_with_one_line(module, reaction):
    line = [sys.executable, "-c", STALLED.format(module, reaction), *PLOT.split()[:-1]]
    command = subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    command.stdout.readline()
    command.send_signal(signal.SIGINT)
    out, err = command.communicate(timeout=60)
    assert (command.returncode, out, err.strip()) == (130, "", "pacjax: interrupted")


@pytest.mark.parametrize("replaceable", [(), ("a",)])
@pytest.mark.parametrize("is_there", [False, True])
def test_a_run_that_is_overtaken_replaces_nothing(monkeypatch, replaceable, is_there):
    def overtake(_):
        monkeypatch.setattr(os, "fsync", lambda _: None)
        write_folder(Path("out"), {"plan": b"first"})

    if is_there:
        Path("out").mkdir()
    monkeypatch.setattr(os, "fsync", overtake)
    with pytest.raises(ValueError, match="out already holds plan"):
        write_folder(Path("out"), {"a": b"1", "b/c": b"2"}, replaceable)
    assert (os.listdir(), os.listdir("out")) == (["out"], ["plan"])


def test_a_file_that_appears_meanwhile_is_kept(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: Path("out").write_text("first"))
    with pytest.raises(FileExistsError, match="appeared during the run"):
        write_file(Path("out"), b"second", overwrite=False)
    assert (os.listdir(), Path("out").read_text()) == (["out"], "first")


def test_no_cell_is_a_formula_whatever_the_separator():
    texts = ["=1", "a;=1", 'a;"@b', "a,+1", "a|-1", "a\t=1", "a\n=1", "a\r =1", "a; =1"]
    csv.writer(file := io.StringIO()).writerow(map(as_cell, texts))
    for separator in ",;\t|":
        rows = csv.reader(file.getvalue().splitlines(), delimiter=separator)
        assert not [cell for row in rows for cell in row if cell.strip()[:1] in [*"=+-@"]]
    assert as_cell("scan-1; x=2") == "scan-1; x=2"


def test_an_escape_code_is_shown_and_not_obeyed(run):
    odd = "dog\x1b[2J\x9b\u202e"
    Path("said.csv").write_text("prediction,label\n" + f"cat,cat\n{odd},{odd}\n" * 5, "utf-8")
    for flags in ("--per-class", f"--of-class {odd}", f"--classes {odd}"):
        _, out, err = run(f"certify --predictions said.csv {flags}")
        assert (out + err).replace("\n", "").isprintable()
        assert r"dog\x1b[2J" in out + err


@pytest.mark.slow
def test_a_damaged_cache_entry_is_replaced():
    line = [sys.executable, "-m", "pacjax", "bound", "kl-inverse", "--q", "0.1", "--budget", "0.1"]
    environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": os.path.abspath("cache")}
    first = subprocess.run(line, env=environment, capture_output=True, check=True)
    cut = {path: path.read_bytes()[:50] for path in Path("cache").iterdir()}
    for path, content in cut.items():
        path.write_bytes(content)
    again = subprocess.run(line, env=environment, capture_output=True, check=True)
    assert (again.stdout, again.stderr) == (first.stdout, b"")
    assert {path.stat().st_size > 50 for path in cut} == {True}
