"""What every kind of certificate is built from. `docs/architecture.md` shows how to add one."""

from pacjax.certificates._base.classes import Class, as_classes, has_class, require_names
from pacjax.certificates._base.findings import TOLERANCE, Finding, Findings, finding
from pacjax.certificates._base.kind import (
    CLASSIFIER,
    Given,
    Input,
    Kind,
    Note,
    Outcome,
    Predictor,
    against_target,
)
from pacjax.certificates._base.model import ModelUnderTest, Thresholded
from pacjax.certificates._base.model_hash import provenance
from pacjax.certificates._base.naming import Naming
from pacjax.certificates._base.plan import (
    INDEPENDENT_POOL,
    Plan,
    PoolRecord,
    check_budget,
    draw_rows,
    in_words,
    side_delta,
    wrong,
)
from pacjax.certificates._base.predictions import (
    Predictions,
    are_aligned,
    are_values,
    as_column,
    as_labels,
    as_predictions,
    as_values,
    check_predictions,
    check_rows,
    hash_of,
    hash_of_predictions,
    known_classes,
    label_warnings,
    model_hashes,
    origin_of,
    refuse_strangers,
    rows_of,
    values_of,
)
from pacjax.certificates._base.record import (
    SCHEMES,
    ClassifierRecord,
    Comparison,
    Record,
    RejectionError,
    announce,
    check_delta,
    check_seed,
    class_name,
    delta_warnings,
    of_the_class,
    what_runs,
)
from pacjax.certificates._base.report import (
    INTERVALS,
    Bullets,
    Figure,
    Report,
    Section,
    Table,
    confidence,
    domain_in_words,
    draw_intervals,
    numbers,
)
from pacjax.certificates._base.running import predict
from pacjax.certificates._base.samples import (
    Sample,
    StatedDomain,
    check_drawn,
    check_held_out,
    digest,
    domain_of,
    inputs,
    names_in,
    numbers_in,
    stated_domain,
    unpack,
)
from pacjax.certificates._base.spread import COVARIANCE, NoisyRecord, spread_fields, spread_in_words
