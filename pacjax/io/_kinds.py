"""Each kind of certificate that can be saved, by the `method` in its JSON."""

from collections.abc import Callable
from typing import Any, NamedTuple

from pacjax.certificates import Certificate, NoiseCertificate, Quantification
from pacjax.io import _noise_report, _quantify_report, _report
from pacjax.regions import Boxes
from pacjax.regions._splitting.partition import Tree


class Kind(NamedTuple):
    """How to read and show one kind of certificate.

    Attributes:
        record: A frozen dataclass with `to_dict`, and the fields `method`, `delta`, `warnings`,
            `hashes`, `versions` and `source`.
        regions: The named tuple of arrays in its field `regions`, if it has one.
        report: From the certificate, and perhaps some inputs to draw, to its HTML.
    """

    record: type
    regions: Any
    report: Callable[[Any, Any], str]


KINDS = dict.fromkeys(("plain", "labelled", "screened"), Kind(Certificate, Boxes, _report.report))
KINDS["noise"] = Kind(NoiseCertificate, None, _noise_report.report)
KINDS["quantify"] = Kind(Quantification, Tree, _quantify_report.report)
