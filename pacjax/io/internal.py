"""What the command line uses of `io` beyond its public names. It may change."""

from pacjax.io._bundles import (
    BUNDLE,
    CODE,
    FROM_OBJECTS,
    disclosure,
    examined,
    model_hash,
    onnx_hashes,
    roles_of,
)
from pacjax.io._certificates import (
    FILES,
    RECORD,
    REPORT,
    check_cover,
    examine,
    replaceable,
    write_certificate,
)
from pacjax.io._data.ambiguity import AmbiguousError, AmbiguousLabelError
from pacjax.io._data.classes import Classes, names_in, split_codes
from pacjax.io._data.datasets import Dataset, Layout, read_dataset
from pacjax.io._data.headings import Headings
from pacjax.io._data.layout import NoLabelColumnError
from pacjax.io._data.predictions import PredictionFile, check_same_rows, read_predictions
from pacjax.io._files import read_bytes
from pacjax.io._objects import check_objects, object_in, object_roles, sheet_labels
from pacjax.io._places import located, sha256_of
from pacjax.io._plans import PLAN, read_plan_sheet, shown_in, write_plan
from pacjax.io._recorded import (
    contents,
    layout_of,
    objects_in,
    pool_in,
    predictions_in,
    recorded_layout,
    recorded_model,
    shown_on_the_sheet,
)
from pacjax.io._report import code_flags
from pacjax.io._report_check import report_finding
from pacjax.io._screenings import SCREENING, read_screening_sheet, write_screening
from pacjax.io._sheets import SHEET, check_labels, read_sheet
