"""From a model and a pool, or a test sample, to a robust error rate."""

import math
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from typing import Any, cast, get_args

import numpy as np
from jax.typing import ArrayLike
from scipy import special

from pacjax._arguments import as_numbers, float_type, require
from pacjax._executors import check_executor
from pacjax._frames import index_of
from pacjax._outward import rounded
from pacjax._progress import Progress, silent
from pacjax.certificates import _base as base
from pacjax.certificates._base import Class, ModelUnderTest, Sample
from pacjax.certificates._robust.radius import Sizes, choose_radius
from pacjax.certificates._robust.record import Attack, RobustCertificate, upper_delta
from pacjax.certificates._robust.stability import Balls, Stability, Stage
from pacjax.verify import Arithmetic, Domain, Interval, Model

# With no design rows, this share of the pool is set aside to plan on, up to so many rows.
_SHARE_SET_ASIDE, _MOST_SET_ASIDE = 0.2, 4000
# The report shows so many attacks, on inputs of at most so many features.
_SHOWN, _MOST_FEATURES = 4, 2**14
# A search for the radius ends when its ends are within this factor.
_CLOSE = 1.005


class OutOfReachError(base.RejectionError, ValueError):
    """No radius can meet the target."""


@dataclass(frozen=True, eq=False)
class RobustPlan(base.Plan[RobustCertificate]):
    """The rows of a pool to label, all of which are proved stable."""

    @property
    def radius(self) -> float:
        """As it was given, or as the gradient chose it for the target."""
        return self.draft.radius


def _balls(c: RobustCertificate, model: ModelUnderTest, executor: Executor | None = None) -> Balls:
    check_executor(executor)
    domain: Any = base.domain_of(c) or np.array([-np.inf, np.inf])
    return Balls(model, float(c.norm), Interval(*domain), cast(Stage, c.verifier), executor)


def _draft(model: ModelUnderTest, x: np.ndarray, **given: Any) -> RobustCertificate:
    """All that the two ways to a certificate settle before they count."""
    radius, target, norm, delta = (given[key] for key in ("radius", "target", "norm", "delta"))
    if radius is None and target is None:
        raise ValueError("give a radius, or a target for which to find the largest one")
    norm = {"2": 2, "inf": math.inf}.get(norm, norm)
    if norm not in (2, math.inf):
        raise ValueError(f"norm must be 2 or inf, but is {norm!r}")
    for name, value, most in (("radius", radius, math.inf), ("target", target, 1)):
        if value is not None:
            if np.ndim(number := as_numbers(name, value)):
                raise ValueError(f"{name} must be one number, but has the shape {np.shape(number)}")
            require(0 < number < most, f"{name} must be above 0 and under {most}", it=number)
    if given["method"] not in get_args(Stage):
        raise ValueError(f"method must be one of {get_args(Stage)}, but is {given['method']!r}")
    return RobustCertificate(
        radius=0.0 if radius is None else float(radius),
        target=None if target is None else float(target),
        norm="2" if norm == 2 else "inf",
        domain=base.stated_domain(given["domain"], x),
        delta=(delta := base.check_delta(delta)),
        warnings=base.announce(base.delta_warnings(delta)),
        seed=given["seed"],
        n_pool=len(x),
        input_shape=x.shape[1:],
        classes=model.naming.classes or (*range(model.classes),),
        all_classes=True,
        **model.record_fields(given["method"], None),
        **base.provenance(model, **given["hashes"]),
    )


def _with_counts(
    c: RobustCertificate, model: ModelUnderTest, rows: Sample, found: Stability
) -> RobustCertificate:
    before, changed = rows.select(np.flatnonzero(found.broken)[:_SHOWN]), found.attacks[:_SHOWN]
    shown = zip(
        before.x, changed, before.y.tolist(), model.picks(changed, silent).tolist(), strict=True
    )
    attacks = [
        Attack((*x.ravel().tolist(),), (*to.ravel().tolist(),), a, b) for x, to, a, b in shown
    ]
    c = replace(c, hits=int(found.proved.sum()), broken=int(found.broken.sum()))
    c = replace(c, split=(*np.flatnonzero(found.split).tolist(),))
    return replace(c, attacks=(*attacks,) * (rows.x[0].size <= _MOST_FEATURES))


def _set_aside(c: RobustCertificate, size: int) -> np.ndarray:
    return base.draw_rows(np.ones(size, bool), c.n_set_aside, c.seed, "rows to plan on")


def _count_pool(
    c: RobustCertificate, balls: Balls, x: np.ndarray, progress: Progress, **again: Any
) -> RobustCertificate:
    model, counted = balls.model, np.delete(np.arange(len(x)), _set_aside(c, len(x)))
    rows = Sample(x[counted], model.picks(x[counted], progress))
    found = balls.stability(rows, c.radius, progress, **again)
    drawn = base.draw_rows(found.proved, c.n_labels, c.seed, "rows to label")
    names = model.naming.classes or range(model.classes)
    picks = tuple(names[i] for i in rows.y[drawn])
    c = replace(c, n_pool=len(counted), rows=(*counted[drawn].tolist(),), picks=picks)
    return _with_counts(c, model, rows, found)


def _check_attacks(c: RobustCertificate, model: ModelUnderTest, x: np.ndarray) -> None:
    for attack in c.attacks:
        row, changed = np.reshape([attack.x, attack.changed], (2, *c.input_shape))
        base.stated_domain(base.domain_of(c), changed[None])
        if not (
            (x == row).reshape(len(x), -1).all(axis=1).any()
            and np.linalg.norm((changed - row).ravel(), float(c.norm)) <= c.radius
            and attack.before != attack.after == model.picks(changed[None], silent)[0]
        ):
            raise ValueError("an attack that the report shows is not one")


def count(c: RobustCertificate, given: base.Given, progress: Progress) -> RobustCertificate:
    """Any attacks will do, so a check that finds too few tries harder."""
    model, x = given["model"], given["test"].x if c.labelled else given["pool"]
    base.stated_domain(base.domain_of(c), x)
    _check_attacks(c, model, x)
    for effort in (1, 5):
        options: dict[str, Any] = {"effort": effort, "split": {*c.split}}
        if c.labelled:
            found = _balls(c, model).stability(given["test"], c.radius, progress, **options)
            again = _with_counts(
                replace(c, n_pool=len(x), n_set_aside=0), model, given["test"], found
            )
        else:
            again = _count_pool(c, _balls(c, model), x, progress, **options)
        if again.broken >= c.broken:
            return replace(again, broken=c.broken)
    return again


def _plan_on(
    c: RobustCertificate, balls: Balls, x: np.ndarray, labels: Any, progress: Progress
) -> RobustCertificate:
    """Fix the radius, and as many labels as the pool should have stable rows for."""
    rows = Sample(x, balls.model.picks(x, progress))
    if c.radius:
        mass = float(balls.stability(rows, c.radius, progress).proved.mean())
    else:
        assert c.target is not None
        sizes = Sizes(min(c.n_labels, c.n_pool), c.n_pool, upper_delta(c.delta))
        wrong = None if labels is None else rows.y != labels
        radius, mass, least, curves = choose_radius(balls, rows, wrong, c.target, sizes, progress)
        if least > c.target:
            raise OutOfReachError(
                f"no radius should meet a target of {c.target:.15g} with {c.n_labels:,} labels, "
                f"since even the least needs one of about {rounded(least, up=True, digits=2)}; "
                "raise the target or the number of labels, or improve the model"
            )
        c = replace(c, radius=radius, curves=curves)
    if c.n_labels >= c.n_pool:
        return c
    surely = mass - 3.5 * math.sqrt((mass * (1 - mass) + 1 / len(x)) * (1 / len(x) + 1 / c.n_pool))
    return replace(c, n_labels=min(c.n_labels, max(int(surely * c.n_pool), 1)))


def robust(
    model: Model,
    pool: ArrayLike,
    *,
    n_labels: int,
    radius: float | None = None,
    target: float | None = None,
    norm: float = math.inf,
    domain: Domain | None = None,
    design: ArrayLike | tuple[ArrayLike, ArrayLike] | None = None,
    delta: float = 0.05,
    seed: int | None = None,
    method: Stage = "beta-crown",
    arithmetic: Arithmetic = "own",
    names: Sequence[Class] | None = None,
    progress: Progress = silent,
    executor: Executor | None = None,
) -> RobustPlan:
    """Choose the few rows to label, to bound how often a small change can make a model wrong.

    A row whose class is not proved stable counts as lost, and needs no label. So the pool measures
    most of the robust error rate, and the labels only the errors among the stable rows.

    Args:
        model: A JAX function from one example to a vector of scores.
        pool: Unlabelled inputs, drawn independently and never used for anything else.
        n_labels: How many rows you will label. Fewer are asked for if too few are stable.
        radius: The largest change to an input.
        target: The bound that you want. With no `radius`, a gradient chooses the largest that
            should meet it, about nine times in ten.
        norm: `inf` limits the change of each feature, and 2 its Euclidean length.
        domain: (lower, upper) limits that any input keeps to, such as (0, 1) for pixels.
        design: Other inputs to choose the radius on, or better (inputs, labels). A validation set
            will do, but not the training data. Without labels, the plan assumes that stable rows
            are hardly ever wrong. Without any, a fifth of the pool is set aside, up to 4,000 rows.
        delta: The total probability that the certificate is wrong.
        seed: Picks the rows. By default it is a fresh one, which the certificate records.
        method: The last of the verifier's methods to try. Each gets what the one before left.
            "beta-crown" splits neurons, for the norm `inf` and a network with ReLUs.
        arithmetic, names, progress: As for `certify`.
        executor: Its workers verify the rows, with the same result. It must be able to send the
            model, as Dask's can.

    Returns:
        A plan. Label its `rows`, and give the labels to its `certify`.

    Raises:
        ValueError: If no row is stable within the radius, or no radius can meet the target.

    Examples:
        >>> import jax.numpy as jnp
        >>> x = np.random.default_rng(0).uniform(-1, 1, (10_000, 1))
        >>> model = lambda x: jnp.concatenate([-x, x])
        >>> plan = robust(model, x, n_labels=300, radius=0.2)
        >>> certificate = plan.certify(x[plan.rows, 0] > 0)
        >>> print(f"{certificate.risk_lower:.2f} {certificate.risk_upper:.2f}")
        0.19 0.21
    """
    x, n_labels = base.inputs("pool", pool), base.check_budget(n_labels)
    base.check_drawn("pool", pool)
    tested = ModelUnderTest.classifier(
        model, x.shape[1:], float_type(pool), verified=True, arithmetic=arithmetic
    )
    tested = tested.with_naming(
        base.Naming.of(names, {"pool": pool, "design": design}, domain=domain)
    )
    hashes, others, labels = {"pool": base.digest(x)}, None, None
    if design is not None:
        if isinstance(design, tuple | list) and len(design) == 2:
            others, labels = tested.check_sample("design", base.unpack("design", design))
        else:
            others = tested.check_shape("design", base.inputs("design", design))
        base.check_held_out("pool", others, x)
        base.stated_domain(domain, others)
        hashes["design"] = base.digest(others)
    options = {"radius": radius, "target": target, "norm": norm, "domain": domain, "delta": delta}
    c = _draft(tested, x, method=method, seed=base.check_seed(seed), hashes=hashes, **options)
    c, balls = replace(c, n_labels=n_labels), _balls(c, tested, executor)
    if radius is None or len(x) / 5 < n_labels < len(x):
        if others is None:
            aside = min(int(_SHARE_SET_ASIDE * len(x)), _MOST_SET_ASIDE)
            require(
                aside > 0, "the pool needs 5 rows or more, so that some can be set aside", it=len(x)
            )
            c = replace(c, n_set_aside=aside, n_pool=len(x) - aside)
            others = x[_set_aside(c, len(x))]
        c = _plan_on(c, balls, others, labels, progress)

    # Only now do the counted rows have any effect.
    c = _require_hits(_count_pool(c, balls, x, progress))
    # This also shows, before any label is bought, that the bound can be computed.
    if (best := c._bound(0)) > (c.target or 1):
        missed = (
            f"Even with no error among the labels, the bound will be {rounded(best, up=True)}, "
            f"which misses the target of {c.target:.15g}. Another try needs a fresh pool."
        )
        c = replace(c, warnings=c.warnings + base.announce([missed]))
    return RobustPlan(c, index_of(pool))


def _require_hits(c: RobustCertificate) -> RobustCertificate:
    if not c.hits:
        raise ValueError(
            f"no row is proved stable within a radius of {c.radius:.15g}, and an attack breaks "
            f"{c.broken:,} of {c.n_pool:,}; the radius is in the inputs' own units, so check "
            "those, or give a target and let pacjax find the radius"
        )
    return c


def _largest_radius(c: RobustCertificate, balls: Balls, test: Sample, progress: Progress) -> float:
    """By bisection. A row that is proved at one radius is not tried again at a smaller one."""
    assert c.target is not None
    n = len(test.x)
    tails = special.bdtr(np.arange(n), n, c.target)
    if (allowed := int((tails <= upper_delta(c.delta) * (1 - 1e-6)).sum()) - 1) < 0:
        raise OutOfReachError(
            f"{n:,} rows are too few to show a rate of {c.target:.15g}; give more"
        )
    high, lost = balls.widest(test.x), 0
    low, least, found = high * 1e-6, high * 1e-6, None
    while high > _CLOSE * low:
        # Stride down from the top, since CROWN is quick to fail and alpha-CROWN is slow to.
        trial = math.sqrt(low * high) if found else max(high / 4, least)
        trial = float(rounded(trial, up=False, digits=4))
        proved = balls.stability(test, trial, progress, most_lost=allowed - lost).proved
        if lost + (~proved).sum() <= allowed:
            low, found, lost, test = trial, trial, lost + int((~proved).sum()), test.select(proved)
        else:
            high = trial
            test = test.select(~proved)
    if found is None:
        raise OutOfReachError(
            f"no radius meets a target of {c.target:.15g}, as the model is wrong too often without "
            "any change; raise the target, or improve the model"
        )
    return found


def certify_robust(
    model: Model,
    test: tuple[ArrayLike, ArrayLike],
    *,
    radius: float | None = None,
    target: float | None = None,
    norm: float = math.inf,
    domain: Domain | None = None,
    delta: float = 0.05,
    method: Stage = "beta-crown",
    arithmetic: Arithmetic = "own",
    names: Sequence[Class] | None = None,
    progress: Progress = silent,
    executor: Executor | None = None,
) -> RobustCertificate:
    """Bound how often a small change can make a model wrong, from rows that are all labelled.

    With a `target` and no `radius`, it certifies the target at the largest radius that it can. The
    other arguments are those of `robust`, which needs far fewer labels.

    Args:
        test: (inputs, labels), drawn independently and never used for anything else.
    """
    sample = base.unpack("test", test)
    base.check_drawn("test", *test)
    tested = ModelUnderTest.classifier(
        model, sample.x.shape[1:], float_type(test[0]), verified=True, arithmetic=arithmetic
    )
    tested = tested.with_naming(base.Naming.of(names, {"test": test}, domain=domain))
    sample = tested.check_sample("test", sample)
    options = {"radius": radius, "target": target, "norm": norm, "domain": domain, "delta": delta}
    c = _draft(
        tested, sample.x, method=method, seed=0, hashes={"test": base.digest(*sample)}, **options
    )
    c, balls = replace(c, labelled=True, searched=radius is None), _balls(c, tested, executor)
    largest = _largest_radius(c, balls, sample, progress) if c.searched else c.radius
    # On rare rows the verifier fails at a radius below one that it has proved.
    for share in (1, 0.99, 0.95, 0.8) if c.searched else (1,):
        c = replace(c, radius=float(f"{share * largest:.4g}") if c.searched else largest)
        found = balls.stability(sample, c.radius, progress)
        if (c := _require_hits(_with_counts(c, tested, sample, found))._conclude()).risk_upper < 1:
            break
    return c
