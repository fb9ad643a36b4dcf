"""Benchmark files that are not ours to distribute. They lie in ../shared, or in $PACJAX_SHARED."""

import os
from pathlib import Path

import pytest

SHARED = Path(os.environ.get("PACJAX_SHARED") or Path(__file__).resolve().parents[2] / "shared")


def shared(name: str) -> Path:
    """A file or folder among the shared ones. Without it, the calling test is skipped."""
    path = SHARED / name
    if not path.exists():
        pytest.skip(f"{path} is absent; set PACJAX_SHARED to the folder of shared files")
    return path
