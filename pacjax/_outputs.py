"""Files and folders that appear whole or not at all, and that replace only what they are asked to.

Each is built as a hidden draft beside its place, and then renamed there. Of two runs that race for
one new place, the file system lets only one rename succeed, and the other is refused.
"""

import contextlib
import errno
import os
import re
import shutil
import uuid
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path


@contextlib.contextmanager
def explaining_failures(path: object, kept: str = "") -> Iterator[None]:
    """Name the user's own path and the cause, in place of a draft's path and an error number."""
    try:
        yield
    except OSError as error:
        if error.errno is None:
            raise
        cause, remedy = error.strerror, "choose another place"
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            cause, remedy = "the disk is full", "make room and try again"
        elif error.errno in (errno.EACCES, errno.EPERM, errno.EROFS):
            cause, remedy = "you have no permission to write there", f"change that, or {remedy}"
        explained = type(error)(f"cannot write {path}: {cause}; {kept}{remedy}")
        raise explained from error


def require_writable(path: Path) -> None:
    """Refuse, before any work is done, a place that a draft could not be renamed to."""
    parent = next(place for place in path.resolve().parents if place.exists())
    if not parent.is_dir():
        raise ValueError(f"{path} cannot be made, as {parent} is a file; choose another place")
    for place in (parent, *[path] * path.exists()):
        if not os.access(place, os.W_OK):
            raise ValueError(
                f"{path} cannot be made, as you have no permission to write to {place}; choose "
                "another place"
            )


def require_free(folder: Path, replaceable: Collection[str] = ()) -> None:
    """Refuse a place that holds anything but `replaceable` files, or that cannot be written to."""
    if folder.exists() and not folder.is_dir():
        raise ValueError(f"{folder} is a file; choose a new folder")
    if folder.exists() and (others := sorted({p.name for p in folder.iterdir()} - {*replaceable})):
        raise ValueError(f"{folder} already holds {others[0]}; choose a new or an empty folder")
    if folder.resolve() == Path.cwd():
        raise ValueError(f"{folder} is the working folder, which would be replaced; choose another")
    if os.path.ismount(folder.resolve()):
        raise ValueError(
            f"{folder} is a mount point, which cannot be replaced; name a folder in it"
        )
    require_writable(folder)


def _draft_path(place: Path) -> Path:
    return place.with_name(f".{place.name}.{uuid.uuid4().hex}")


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    with contextlib.suppress(OSError):
        path.unlink()


def remove_drafts(path: Path) -> None:
    """Clear away what killed runs left. Call it once the place is filled, when none is wanted."""
    place = path.resolve()
    pattern = re.compile(rf"\.{re.escape(place.name)}\.[0-9a-f]{{32}}")
    with contextlib.suppress(OSError):
        for other in place.parent.iterdir():
            if pattern.fullmatch(other.name):
                # Taken whole first, so that a run which is still alive cannot publish a part of it.
                _remove(other.rename(_draft_path(place)))


def _take_permissions(draft: Path, original: Path) -> None:
    """Before anything is written, so that what was private is never open to others."""
    if not original.exists():
        return
    if hasattr(os, "chown"):
        # Anyone may keep a group of their own, but only an administrator may keep the owner.
        for owner in (-1, original.stat().st_uid):
            with contextlib.suppress(OSError):
                os.chown(draft, owner, original.stat().st_gid)
    shutil.copystat(original, draft)


def write_pieces(draft: Path, pieces: Iterable[bytes], original: Path) -> None:
    """Write a file that will take the place of `original`, and wait until it is on the disk."""
    with draft.open("wb") as file:
        _take_permissions(draft, original)
        file.writelines(pieces)
        file.flush()
        os.fsync(file.fileno())


@contextlib.contextmanager
def drafted_folder(folder: Path) -> Iterator[Path]:
    """An empty folder beside this one, with its permissions. It goes unless it is renamed."""
    draft = _draft_path(folder.resolve())
    try:
        draft.mkdir(parents=True)
        _take_permissions(draft, folder)
        yield draft
    finally:
        _remove(draft)


def write_folder(
    folder: Path, files: Mapping[str, bytes], replaceable: Collection[str] = ()
) -> None:
    require_free(folder, replaceable)
    place = folder.resolve()
    old = _draft_path(place)
    with explaining_failures(folder), drafted_folder(folder) as draft:
        try:
            for name in files:
                (draft / name).parent.mkdir(parents=True, exist_ok=True)
            for name, content in files.items():
                write_pieces(draft / name, [content], place / name)
            with contextlib.suppress(FileNotFoundError):
                if (held := {*os.listdir(place)}) and held <= {*replaceable}:
                    place.rename(old)
                else:
                    place.rmdir()  # which fails unless it is empty, as the rename does
            draft.rename(place)
        except OSError:
            require_free(folder, replaceable)  # another run may have got there first
            raise
        finally:
            if old.exists() and not place.exists():
                old.rename(place)
    remove_drafts(place)


def rename_to_new(draft: Path, path: Path) -> None:
    """Put a file in a place that nothing has taken, even while the draft was being written."""
    try:
        path.resolve().touch(exist_ok=False)
    except FileExistsError:
        raise FileExistsError(f"{path} appeared during the run; move it, and run again") from None
    draft.replace(path.resolve())


def require_new(path: Path, *, overwrite: bool) -> None:
    if path.is_dir():
        raise ValueError(f"{path} is a folder; choose another name")
    if path.exists() and not overwrite:
        raise ValueError(f"{path} already exists; choose another name, or give --overwrite")
    require_writable(path)


def write_file(path: Path, content: bytes, *, overwrite: bool) -> None:
    """A file that already has this very content is left as it is."""
    place = path.resolve()
    if path.is_file() and path.stat().st_size == len(content) and path.read_bytes() == content:
        return remove_drafts(place)
    require_new(path, overwrite=overwrite)
    draft = _draft_path(place)
    try:
        with explaining_failures(path):
            write_pieces(draft, [content], place)
            (Path.replace if overwrite else rename_to_new)(draft, place)
    finally:
        _remove(draft)
    remove_drafts(place)
