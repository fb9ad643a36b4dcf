"""A screened pool as a folder, with a sheet for someone to fill in."""

from os import PathLike
from pathlib import Path

import numpy as np

from pacjax._outputs import write_folder
from pacjax.certificates import Screening
from pacjax.io._certificates import (
    REGIONS,
    as_certificate,
    is_sealed,
    packed_regions,
    read_record,
    sealed,
)
from pacjax.io._data.datasets import Dataset, Layout, class_indices
from pacjax.io._places import with_paths
from pacjax.io._sheets import SHEET, Shown, blank_sheet, read_sheet, shown_of

SCREENING = "screening.json"


def write_screening(screening: Screening, folder: Path, pool: Dataset | None) -> None:
    record = with_paths(screening.draft, folder).to_dict() | {
        "waiting": {
            name: getattr(screening, name).tolist() for name in ("rows", "inside", "picks")
        },
        "classes": screening.classes,
        "shown": shown_of(screening.rows, pool),
    }
    regions = packed_regions(screening.draft.regions)
    sheet = blank_sheet(screening.rows, pool)
    write_folder(folder, {SCREENING: sealed(record), REGIONS: regions, SHEET: sheet})


def save_screening(screening: Screening, folder: str | PathLike[str]) -> None:
    """Write a screening to a new folder, with `labels.csv` listing the rows to label, from 1."""
    write_screening(screening, Path(folder), None)


def load_screening(folder: str | PathLike[str]) -> Screening:
    """Open what `save_screening` wrote."""
    path = Path(folder) / SCREENING
    if not path.exists():
        raise ValueError(
            f"{folder} holds no {SCREENING}; give the folder that the pool was screened to"
        )
    record = read_record(path)
    if not is_sealed(record) or "waiting" not in record:
        raise ValueError(f"{path} was changed; restore it, or screen the pool again")
    draft = as_certificate(record, path)
    rows, inside, picks = (record["waiting"][name] for name in ("rows", "inside", "picks"))
    arrays = np.array(rows, int), np.array(inside, bool), np.array(picks, int)
    return Screening(*arrays, record["classes"], draft)


def read_screening_sheet(
    path: Path, screening: Screening, shown: Shown, layout: Layout
) -> tuple[np.ndarray, list[str]]:
    """The index of the class of each of the screening's rows, and the reader's notes."""
    cells, place = read_sheet(path, screening.rows, shown, notes := list[str]())
    return class_indices(path, cells, place, layout, notes, typed=True)[0], notes
