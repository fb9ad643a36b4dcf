"""The package keeps its layers and its public interface, and is harmless to import."""

import subprocess
import sys
from pathlib import Path

import pytest

import interface

ROOT = Path(__file__).parent.parent

IMPORT = """
import os, sys, jax

settings, variables = dict(jax.config.values), dict(os.environ)
from pacjax._commands import modules_by_command
from pacjax.cli import _app, _running

for name in modules_by_command():
    _app.app([name])

assert {key: jax.config.values[key] for key in settings} == settings
assert os.environ == variables
assert not {"xarray", "zarr", "matplotlib", "onnx"} & set(sys.modules)
jax.config.update("jax_num_cpu_devices", 3)  # refused if the import has started a backend
"""


def test_importing_changes_no_setting_and_loads_no_extra():
    subprocess.run([sys.executable, "-c", IMPORT], check=True)


def test_a_command_takes_charge_of_ctrl_c_before_anything_slow_is_imported():
    program = "import sys, pacjax.cli; assert not {'jax', 'numpy', 'cyclopts'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize("flag", ["--help", "--version"])
def test_the_overview_does_not_wait_for_jax(flag):
    program = (
        f"import sys, pacjax.cli; assert pacjax.cli.main([{flag!r}]) == 0;"
        "assert not {'jax', 'numpy'} & set(sys.modules)"
    )
    said = subprocess.run([sys.executable, "-c", program], check=True, capture_output=True).stdout
    assert (b"How often is my model wrong?" in said) == (flag == "--help")


def test_layers_import_in_one_direction():
    """The contracts are in pyproject.toml."""
    check = "from importlinter.cli import lint_imports_command; lint_imports_command()"
    subprocess.run([sys.executable, "-c", check, "--no-cache"], cwd=ROOT, check=True)


def test_the_public_interface_is_the_recorded_one():
    """A line may gain fields, flags or optional arguments. What it loses goes in CHANGELOG.md.

    After such a change, run scripts/interface.py.
    """
    assert interface.record().splitlines() == interface.RECORD.read_text("utf-8").splitlines()


def test_the_api_page_is_current():
    assert interface.page() == interface.PAGE.read_text("utf-8")
