"""What the rest of pacjax uses of `certificates` beyond its public names. It may change."""

from pacjax.certificates._base.checking import as_certified, check_inputs, due_checks
from pacjax.certificates._base.classes import Class, as_classes
from pacjax.certificates._base.findings import finding
from pacjax.certificates._base.history import migrate, reconsider, require_known, upgrade_advice
from pacjax.certificates._base.kind import (
    Input,
    Kind,
    kind_named,
    kind_of,
    kinds,
    outcome_of,
    plan_of,
    sources_of,
    waits,
)
from pacjax.certificates._base.model import ModelUnderTest, Thresholded
from pacjax.certificates._base.naming import Naming
from pacjax.certificates._base.plan import count_labelled
from pacjax.certificates._base.predictions import (
    as_column,
    as_predictions,
    for_rows,
    hash_of_predictions,
    is_between,
)
from pacjax.certificates._base.record import (
    FORMAT_VERSION,
    RejectionError,
    check_seed,
    delta_warnings,
    plain_data,
)
from pacjax.certificates._base.report import Bullets, Figure, Section, Table, numbers
from pacjax.certificates._base.samples import Sample, digest, inputs, names_in, numbers_in
from pacjax.certificates._error_rate.protocol import split_delta
from pacjax.certificates._error_rate.screened import ScreenedProtocol
