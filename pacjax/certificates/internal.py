"""What the rest of pacjax uses of `certificates` beyond its public names. It may change."""

from pacjax.certificates import _comparison as comparison_report
from pacjax.certificates import _from_predictions as predictions_report
from pacjax.certificates import _stratified as stratified_report
from pacjax.certificates import _tolerance as tolerance_report
from pacjax.certificates._base.classes import as_classes
from pacjax.certificates._base.findings import finding, with_the_rest
from pacjax.certificates._base.kind import Bullets, Figure, Section, Table
from pacjax.certificates._base.model import ModelUnderTest, Thresholded
from pacjax.certificates._base.model_hash import model_finding
from pacjax.certificates._base.naming import Naming
from pacjax.certificates._base.predictions import Class, for_rows, hash_of, is_between
from pacjax.certificates._base.record import (
    FORMAT_VERSION,
    check_seed,
    delta_warnings,
    of_the_class,
    plain_data,
    require_known,
    upgrade_advice,
    version_of,
)
from pacjax.certificates._base.samples import Sample, digest, inputs
from pacjax.certificates._error_rate import report as error_rate_report
from pacjax.certificates._error_rate.protocol import split_delta
from pacjax.certificates._error_rate.screened import ScreenedProtocol
from pacjax.certificates._kinds import kind_named, kind_of
from pacjax.certificates._noise import report as noise_report
from pacjax.certificates._quantify import report as quantify_report
from pacjax.certificates._stratified import scoring_of
