"""What the command line uses of `io` beyond its public names. It may change."""

from pacjax.io._bundles import (
    BUNDLE,
    CODE,
    FROM_OBJECTS,
    disclosure,
    examined,
    onnx_hashes,
    roles_of,
    sha256_of,
)
from pacjax.io._certificates import (
    RECORD,
    REPORT,
    check_cover,
    examine,
    replaceable,
    write_certificate,
)
from pacjax.io._data.ambiguity import AmbiguousError, AmbiguousLabelError
from pacjax.io._data.classes import Classes
from pacjax.io._data.datasets import Dataset, Layout, read_dataset
from pacjax.io._data.headings import Headings
from pacjax.io._data.layout import NoLabelColumnError, class_key
from pacjax.io._data.predictions import PredictionFile, check_same_rows, read_predictions
from pacjax.io._files import read_bytes
from pacjax.io._objects import against_the_objects, object_roles
from pacjax.io._onnx.model import imputed_values
from pacjax.io._plans import PLAN, read_plan_sheet, write_plan
from pacjax.io._report import code_flags
from pacjax.io._screenings import SCREENING, read_sheet, write_screening
from pacjax.io._sheets import SHEET
