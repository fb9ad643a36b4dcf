"""The one checker: it takes the inputs, counts again, concludes again, and compares."""

import copy
from collections.abc import Iterator
from typing import Any

import numpy as np

from pacjax._arguments import float_type
from pacjax._precision import has_x64, precision
from pacjax._progress import Progress, silent
from pacjax.certificates._base.findings import Finding, Findings, differences, finding
from pacjax.certificates._base.history import reconsider, require_known
from pacjax.certificates._base.kind import Given, Input, Predictor, kind_of, plan_of
from pacjax.certificates._base.model import ModelUnderTest, Thresholded
from pacjax.certificates._base.model_hash import model_finding
from pacjax.certificates._base.naming import Naming
from pacjax.certificates._base.predictions import (
    Predictions,
    as_column,
    as_labels,
    as_predictions,
    check_predictions,
    hash_of,
    hash_of_predictions,
    known_classes,
    origin_of,
)
from pacjax.certificates._base.record import Record, RejectionError
from pacjax.certificates._base.running import predict
from pacjax.certificates._base.samples import Sample, check_held_out, digest, inputs, unpack

_TRUSTED_LABELS = "The labels are the certificate's own record. Only labelling again can test them."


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
            sample, their `labels`. Any `groups` and `slices` that a metric was given.

    Returns:
        A list with a finding for each check, which is true only if none has the status "failed".
        Those that are "unchecked" say what had to be taken on trust; its `complete` is true only
        if nothing was.

    Examples:
        >>> import jax.numpy as jnp
        >>> from pacjax import certify
        >>> model, x = lambda x: jnp.concatenate([-x, x]), np.linspace(-1, 1, 50)[:, None]
        >>> [found[:2] for found in check(certify(model, (x, x[:, 0] > 0)), model)]
        [('bound', 'passed'), ('model', 'passed'), ('test', 'unchecked')]
    """
    declared = kind_of(certificate).inputs(certificate)
    given = {role: value for role, value in given.items() if value is not None}
    unused = sorted(given.keys() - {one.role for one in declared})
    for role in (role for role in unused if role not in ("test", "design", "pool")):
        raise ValueError(f"this certificate used no {role} of your own; leave it out")
    if not (roles := [one.role for one in declared if one.type == "predictions"]):
        given["model"] = model
    elif model is not None:
        if roles[1:] and (not isinstance(model, tuple | list) or len(model) != len(roles)):
            raise TypeError(
                f"for this certificate, model must be the predictions ({', '.join(roles)})"
            )
        for role, value in zip(roles, model if roles[1:] else [model], strict=True):
            is_bare = not (isinstance(value, Predictions) or callable(value))
            given[role] = check_predictions(
                "model", as_predictions(role, value) if is_bare else value
            )
    found = check_inputs(certificate, given, progress)
    doubt = "The certificate rests on no {} data, so what was given was not looked at."
    return Findings([*found, *(Finding(role, "unchecked", doubt.format(role)) for role in unused)])


def check_inputs(c: Record, given: Given, progress: Progress, *, count: bool = True) -> Findings:
    """`check`, with all that is given by role. Without `count`, it only compares the hashes."""
    kind = kind_of(c)
    require_known(c.schemes, "the certificate")
    if kind.regions and vars(c)["regions"][0].shape[1:] == (0,):
        raise ValueError("the regions were not saved with this JSON; open a certificate's folder")
    found = [(kind.bound or _bound)(c)] if count else []
    try:
        # The model's derived weights are those of the precision that it was certified in.
        with precision(x64=has_x64() if c.x64 is None else c.x64):
            found.extend(_findings(c, given, progress, count))
    except (ValueError, TypeError) as error:
        found.append(Finding("inputs", "failed", f"They do not fit the certificate: {error}."))
    if not count:
        return Findings(found)
    made = {one.name for one in found}
    skipped = "After a failure, this was not checked."
    found += [Finding(name, "unchecked", skipped) for name in due_checks(c) if name not in made]
    found += [Finding("labels", "unchecked", _TRUSTED_LABELS)] * bool(plan_of(c))
    return reconsider(c, found)


def due_checks(c: Record) -> list[str]:
    """The findings that any check of it has."""
    kind, declared = kind_of(c), kind_of(c).inputs(c)
    models = [one.made_by.model.name for one in declared if one.made_by]
    names = [one.name for one in declared if one.type not in ("code", "property")]
    return [*dict.fromkeys(["bound", *models, *names, *kind.proof_names(c)])]


def _bound(c: Record) -> Finding:
    try:
        wrong = differences(c, kind_of(c).conclude(c))
    except (ValueError, RejectionError) as error:
        return Finding("bound", "failed", f"The counts give no certificate: {error}.")
    passed = "The counts give the stated claims."
    return finding("bound", not wrong, passed, f"The counts do not give the stated {wrong}.")


def _findings(c: Any, given: Given, progress: Progress, count: bool) -> Iterator[Finding]:
    kind, declared, ready = kind_of(c), kind_of(c).inputs(c), dict[str, Any]()
    given = {role: Naming.of_record(c).arrange(value) for role, value in given.items()}
    has_all = all(one.role in given for one in declared if one.counted)
    groups: dict[str, list[Input]] = {}
    for one in declared:
        if one.is_a_model:
            ready[one.role] = as_certified(c, one, given[one.role])
            yield model_finding(c, ready[one.role], all_recounted=has_all and count)
        elif one.type == "code" and one.role in given:
            ready[one.role] = given[one.role]
        elif one.type == "code":
            doubt = f"The {one.role} {getattr(c, one.role)} is absent, so its counts are trusted."
            yield Finding(one.role, "unchecked", doubt)
        elif one.counted or one.role in given or one.type != "property" or _is_recorded(c, one):
            groups.setdefault(one.name, []).append(one)
        if one.made_by:
            given[one.role], origin = _predictions(c, one.role, one.made_by, given, progress)
            yield origin
    shared = dict(ready)

    for name, group in groups.items():
        if absent := [one.role for one in group if given.get(one.role) is None]:
            doubt = f"Without the {' and '.join(absent)} data, what it gave is taken on trust."
            yield Finding(name, "unchecked", doubt)
            continue
        own = dict(shared)
        for one in group:
            own[one.role], sha256 = _prepare(one, given[one.role], own)
            if sha256 and c.hashes.get(one.role, sha256) != sha256:
                yield Finding(name, "failed", f"The {one.role} data is not the one certified.")
                break
        else:
            ready |= own
            yield _recount(c, name, own, progress) if count else Finding(name, "passed", "")
    if not count:
        return
    yield from kind.proofs(c, ready, progress)
    yield from _overlaps([one for one in declared if one.type == "rows"], ready)
    data = (one for one in declared if one.type in ("rows", "predictions", "labels"))
    if lacking := [one.role for one in data if one.role not in c.hashes]:
        doubt = f"The certificate has no hash of its {' or '.join(lacking)} data to compare."
        yield Finding("hashes", "unchecked", doubt)


def _is_recorded(c: Record, one: Input) -> bool:
    return one.role in c.source.get("files", {})


def as_certified(c: Any, one: Input, model: Any) -> ModelUnderTest:
    """A model, traced as it was for this certificate."""
    if one.type == "classifier":
        return ModelUnderTest.as_certified(model, c)
    return ModelUnderTest.of(
        model, c.input_shape, float_type(), verified=True, arithmetic=c.arithmetic
    )


def _predictions(
    c: Any, role: str, predictor: Predictor, given: Given, progress: Progress
) -> tuple[Predictions | None, Finding]:
    """Those of a model that the certificate names, made again if need be; and whether it is it."""
    name, said = predictor.model.name, given.get(role)
    model, x = given.get(predictor.model.role), given.get(predictor.rows.role)
    # A file's model has a hash before it is run, and another one may not even fit the rows.
    sha256 = getattr(model, "sha256", None)
    if not isinstance(said, Predictions):
        said = None
        if model is not None and x is not None and sha256 in (None, c.hashes[name]):
            model = (
                model if (limit := vars(c).get("threshold")) is None else Thresholded(model, limit)
            )
            said = predict(model, x, progress=progress, **predictor.options)
            if (classes := predictor.classes or given.get("names")) is not None:
                said = _with_names(said, classes)
    if said is not None and (origin := origin_of(said)):
        sha256 = origin.model_hash
    if sha256 is None:
        doubt = "Only predictions made again from it, as by pacjax.predict, can show that."
        return said, Finding(name, "unchecked", f"It is named by its hash. {doubt}")
    passed, failed = "Its hash is the one stated.", "It is not the one certified."
    return said, finding(name, sha256 == c.hashes[name], passed, failed)


def _with_names(said: Predictions, classes: Any) -> Predictions:
    """Any classes that the labels added come after the model's own."""
    assert said.names is not None
    if len(names := np.asarray(classes)[: len(said.names)]) < len(said.names):
        raise ValueError(f"the model has {len(said.names)} classes, not {len(names)}")
    (named := copy.copy(said)).__setstate__({"classes": names[said.classes], "names": names})
    return named


def _prepare(one: Input, value: Any, ready: Given) -> tuple[Any, str | None]:
    """An input as a kind counts it, and its hash."""
    if one.type == "predictions":
        return value, hash_of_predictions(value, scored=one.scored and not one.made_by)
    if one.plain:
        return (column := as_column(one.role, value)), hash_of(column)
    if one.type == "labels":
        said = next(other for other in ready.values() if isinstance(other, Predictions))
        labels = as_labels(value, len(said), **known_classes(said))
        return labels, hash_of(labels)
    if one.type != "rows":
        return value, None
    if one.labelled:
        sample = ready["model"].check_sample(one.role, unpack(one.role, value))
        return sample, digest(*sample)
    x = inputs(one.role, value[0] if isinstance(value, tuple) and len(value) == 2 else value)
    return ready["model"].check_shape(one.role, x), digest(x)


def _recount(c: Record, name: str, given: Given, progress: Progress) -> Finding:
    try:
        wrong = differences(c, kind_of(c).count(c, given, progress))
    except ValueError as error:
        return Finding(name, "failed", f"It is the one certified, but {error}.")
    passed = "It is the one certified, and gives what is stated."
    return finding(name, not wrong, passed, f"It does not give the stated {wrong}.")


def _overlaps(rows: list[Input], ready: Given) -> Iterator[Finding]:
    """A failure for each counted sample that repeats rows which steered the certificate."""
    given = {one: ready[one.role] for one in rows if one.role in ready}
    x = {one: value.x if isinstance(value, Sample) else value for one, value in given.items()}
    for steering in (one for one in x if not one.counted):
        for counted in (one for one in x if one.counted):
            try:
                check_held_out(counted.role, x[steering], x[counted])
            except ValueError as error:
                yield Finding("overlap", "failed", f"The sample was not held out: {error}.")
