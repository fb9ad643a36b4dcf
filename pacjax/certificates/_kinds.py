"""The table of the kinds of certificate, and the one entry point for checking any of them."""

from typing import Any

from pacjax._progress import Progress, silent
from pacjax.certificates import (
    _comparison,
    _error_rate,
    _from_predictions,
    _noise,
    _quantify,
    _stratified,
    _tolerance,
)
from pacjax.certificates._base import Finding, Findings, Kind, Naming, Record
from pacjax.certificates._base.findings import with_the_rest
from pacjax.certificates._base.record import require_known, upgrade_advice

KINDS = (
    _error_rate.KIND,
    _noise.KIND,
    _quantify.KIND,
    _from_predictions.KIND,
    _stratified.KIND,
    _comparison.KIND,
    _tolerance.KIND,
)


def kind_of(certificate: Record) -> Kind:
    for kind in KINDS:
        if isinstance(certificate, kind.record):
            return kind
    raise TypeError(f"give a certificate, not a {type(certificate).__name__}; see load_certificate")


def kind_named(method: str, whose: object) -> Kind:
    for kind in KINDS:
        if method in kind.methods:
            return kind
    raise ValueError(f"{whose} has the unknown method {method!r:.40}; upgrade pacjax")


def check(
    certificate: Record, model: Any, *, progress: Progress = silent, **given: Any
) -> Findings:
    """Recompute a certificate's bound, verify its regions again, and recount what data is given.

    No check can show that a sample was drawn independently, or that it was not looked at before.

    Args:
        certificate: Of any kind.
        model: The model that it is about. For one that was made from predictions, give those
            again: the pair (old, new) for a comparison, or None if you do not have them.
        progress: Called with a stage's name, the work done and the total.
        given: Whichever you have of the `test`, `design` and `pool` that it was made with; for a
            noise certificate, also your own `codec` or `noise`. From predictions for a test
            sample, their `labels`. The other kinds need none.

    Returns:
        A list with a finding for each check, which is true only if none has the status "failed".
        Those that are "unchecked" say what had to be taken on trust; its `complete` is true only
        if nothing was.

    Examples:
        >>> import jax.numpy as jnp
        >>> import numpy as np
        >>> from pacjax import certify
        >>> model, x = lambda x: jnp.concatenate([-x, x]), np.linspace(-1, 1, 50)[:, None]
        >>> [found[:2] for found in check(certify(model, (x, x[:, 0] > 0)), model)]
        [('bound', 'passed'), ('model', 'passed'), ('test', 'unchecked')]
    """
    kind = kind_of(certificate)
    require_known(certificate.schemes, "the certificate")
    if kind.regions and vars(certificate)["regions"][0].shape[1:] == (0,):
        raise ValueError("the regions were not saved with this JSON; open a certificate's folder")
    given = {name: Naming.recorded(certificate).arranged(data) for name, data in given.items()}
    found = kind.check(certificate, model, progress=progress, **given)
    findings = Findings(with_the_rest(found, kind.checks(certificate)))
    if not findings.complete and (advice := upgrade_advice(certificate.versions)):
        findings.append(Finding("version", "unchecked", advice))
    return findings
