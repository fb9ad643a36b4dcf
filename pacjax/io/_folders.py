"""Folders that appear whole or not at all, and that never replace anything of the user's."""

import os
import shutil
import uuid
from collections.abc import Collection, Mapping
from pathlib import Path


def require_free(folder: Path, replaceable: Collection[str] = ()) -> None:
    """Refuse a place that holds anything but `replaceable` files, or that cannot be written to."""
    if folder.exists() and not folder.is_dir():
        raise ValueError(f"{folder} is a file; choose a new folder")
    if folder.exists() and (others := sorted({p.name for p in folder.iterdir()} - {*replaceable})):
        raise ValueError(f"{folder} already holds {others[0]}; choose a new or an empty folder")
    if folder.resolve() == Path.cwd():
        raise ValueError(f"{folder} is the working folder, which would be replaced; choose another")
    parent = next(place for place in folder.resolve().parents if place.exists())
    if not parent.is_dir() or not os.access(parent, os.W_OK):
        raise ValueError(f"{folder} cannot be made in {parent}; choose another place")


def write_folder(
    folder: Path, files: Mapping[str, bytes], replaceable: Collection[str] = ()
) -> None:
    """Build the folder beside its place, and rename it there."""
    require_free(folder, replaceable)
    folder = folder.resolve()
    draft, old = (folder.with_name(f".{folder.name}.{uuid.uuid4().hex}") for _ in range(2))
    draft.mkdir(parents=True)
    try:
        for name, content in files.items():
            with (draft / name).open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
        if folder.exists():
            folder.rename(old)
        try:
            draft.rename(folder)
        except BaseException:
            if old.exists():
                old.rename(folder)
            raise
        shutil.rmtree(old, ignore_errors=True)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
