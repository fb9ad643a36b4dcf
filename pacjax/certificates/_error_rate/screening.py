"""The `screened` protocol in two steps: which rows of a pool to label, and then their labels."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from jax.typing import ArrayLike

from pacjax._arguments import float_type, require
from pacjax._frames import index_of
from pacjax._progress import Progress, silent
from pacjax._random import stream
from pacjax.certificates._base import (
    Class,
    ModelUnderTest,
    Naming,
    Plan,
    announce,
    check_drawn,
    inputs,
    unpack,
)
from pacjax.certificates._error_rate.certify import Options, check_statement, count_pool, draft_of
from pacjax.certificates._error_rate.record import Certificate, Screened
from pacjax.certificates._error_rate.screened import ScreenedProtocol, surely_above
from pacjax.regions import Boxes, Fit
from pacjax.verify import Arithmetic, Domain, Method, Model
from pacjax.verify.internal import check_labels

# One label in this many is spent inside the regions, to test the assumption.
_LABELS_PER_CHECK = 5
# So many design rows are enough to tell a pool that is unlike them.
_DESIGN_ROWS = 4096


def _random_order(n: int, seed: int, purpose: str) -> np.ndarray:
    return stream(seed, purpose).random_raw(n).argsort(kind="stable")


def drawn_rows(inside: np.ndarray, n_inside: int, n_outside: int, seed: int) -> np.ndarray:
    """At most so many rows from each side, at random, in the pool's order."""
    order = _random_order(len(inside), seed, "rows to label")
    return np.sort(np.r_[order[inside[order]][:n_inside], order[~inside[order]][:n_outside]])


class Screening(Plan[Certificate]):
    """The plan of a screened pool. Its draft has the regions, and the trivial bound of 1."""

    @property
    def _record(self) -> Screened:
        return self.draft.screened or Screened(0, 0, 0, 0)

    @property
    def inside(self) -> np.ndarray:
        """Whether each of `rows` is in a region. Do not show that to whoever labels them."""
        return np.array(self.draft.inside, bool)

    @property
    def picks(self) -> np.ndarray:
        """The class that the model is proved to pick at each of `rows`, or else -1."""
        return np.array(self.draft.picks, int)

    @property
    def classes(self) -> int:
        """How many classes there are."""
        return self.draft.n_classes or max(self._record.labels, default=0) + 1

    def _outlook(self) -> tuple[int, str]:
        pool, outside = self._record, int((~self.inside).sum())
        # Drawn at random, so many labels would have put as many outside the regions.
        worth = outside * pool.n_pool // max(pool.n_pool - pool.n_pool_inside, 1)
        return worth, (
            f"{pool.n_pool_inside:,} of the pool's {pool.n_pool:,} rows lie in verified regions. "
            f"So the {outside:,} labels outside them do the work of about {worth:,} random ones."
        )

    def _pool_counts(self) -> dict[str, int]:
        return super()._pool_counts() | {"n_pool_inside": self._record.n_pool_inside}

    def _classes(self) -> tuple[Sequence[Class], bool]:
        return Naming.of_record(self.draft).classes or range(self.classes), True

    def _labels(self) -> Sequence[Class]:
        return [self._classes()[0][index] for index in self._record.labels]

    def _certify(self, labels: Any, names: Sequence[Class]) -> Certificate:
        indices = Naming.of_record(self.draft).indices("labels", labels)
        y = check_labels("labels", indices, self.rows.shape, self.classes)
        pool = replace(self._record, labels=tuple(y.tolist()))
        draft = ScreenedProtocol(replace(self.draft, screened=pool, inside=(), picks=()))
        return ScreenedProtocol(draft.with_labels(self.inside, self.picks, y)).conclude()


def screen(
    model: Model,
    pool: ArrayLike,
    *,
    design: tuple[ArrayLike, ArrayLike],
    n_labels: int,
    risk_inside: float,
    max_radius: ArrayLike,
    regions: Boxes | Fit | None = None,
    of_class: Class | None = None,
    delta: float = 0.05,
    mass_share: float = 0.1,
    max_regions: int = 2000,
    method: Method = "crown",
    domain: Domain | None = None,
    seed: int | None = None,
    progress: Progress = silent,
    names: Sequence[Class] | None = None,
    arithmetic: Arithmetic = "own",
) -> Screening:
    """Choose which rows of an unlabelled pool to label, mostly outside the verified regions.

    The certificate is only as true as `risk_inside`. A region is verified to get one class from
    the model, not to deserve it, and the model's errors inside it are never counted. So regions
    stay within `max_radius` of a design point, hold none of another class, and get a fifth of the
    labels, which can reject the assumption but cannot prove it.

    Args:
        model: A JAX function from one example to a vector of scores.
        pool: Unlabelled inputs, drawn independently and never used for anything else.
        design: (inputs, labels) to fit regions to. The training data will do.
        n_labels: How many rows you will label. Fewer are asked for if the pool runs short.
        risk_inside: Your assumption: of the inputs that fall in a region, at most this share has
            another label than the region's class.
        max_radius: How far from a design point, in every feature, you vouch for that. It is one
            number, or one for each feature.
        regions: Your own boxes. Those that break one of the rules above are left out.
        seed: Picks the regions and the rows to label. By default it is a fresh one, which the
            certificate records.
        of_class, delta, mass_share, max_regions, method, domain, progress, names: As for `certify`.
        arithmetic: As for `certify` too.

    Examples:
        >>> import jax.numpy as jnp
        >>> x = np.random.default_rng(0).normal(size=(21_000, 1))
        >>> y, model = x[:, 0] > 0.01, lambda x: jnp.concatenate([-x, x])
        >>> boxes = Boxes(np.array([[-3], [0.1]]), np.array([[-0.1], [3]]), np.array([0, 1]))
        >>> design, statement = (x[-1000:], y[-1000:]), {"risk_inside": 0.001, "max_radius": 2}
        >>> statement["seed"] = 0  # only so that this example repeats
        >>> pool = screen(model, x[:-1000], design=design, regions=boxes, n_labels=200, **statement)
        >>> certificate = pool.certify(y[pool.rows])
        >>> print(f"{certificate.mass_lower:.2f} {certificate.risk_upper:.3f}")
        0.92 0.008
    """
    fit, shared = True, False
    options = Options(
        regions, delta, mass_share, fit, shared, max_regions, max_radius,
        method, domain, of_class, seed, progress,
    )  # fmt: skip
    enough = n_labels >= _LABELS_PER_CHECK and n_labels % 1 == 0
    require(enough, f"n_labels must be a whole number from {_LABELS_PER_CHECK}", it=n_labels)
    x = inputs("pool", pool)
    check_drawn("pool", pool)
    statement = check_statement(design, risk_inside, max_radius, x.shape[1:])
    tested = ModelUnderTest.classifier(
        model, x.shape[1:], float_type(pool), verified=True, arithmetic=arithmetic
    )
    tested = tested.with_naming(options.naming(names, {"pool": pool, "design": design}))
    fitted_to = tested.check_sample("design", unpack("design", design))

    c = draft_of(tested, fitted_to, statement, {"pool": x}, options)
    # Only now does the pool have any effect.
    c, inside = count_pool(c, tested, x, progress)
    # Regions hold more of the data that they were fitted to than of any that is like it.
    shuffled = _random_order(len(fitted_to.x), options.seed, "design rows to compare")
    held = c.regions.contains(fitted_to.x[shuffled[:_DESIGN_ROWS]])
    if surely_above(int(inside.sum()), len(x), int(held.sum()), len(held)):
        warning = (
            f"The regions hold {inside.mean():.1%} of the pool, but only {held.mean():.1%} of the "
            "design rows. If the pool is in other units, or is not what the model will meet, the "
            "certificate is void."
        )
        c = replace(c, warnings=c.warnings + announce([warning]))
    checks = min(math.ceil(n_labels / _LABELS_PER_CHECK), int(inside.sum()))
    rows = drawn_rows(inside, checks, int(n_labels) - checks, options.seed)
    picks = tested.picks(x[rows], progress, c.regions)
    c = replace(
        c,
        screened=replace(ScreenedProtocol(c).pool, rows=tuple(rows.tolist())),
        inside=tuple(inside[rows].tolist()),
        picks=tuple(picks.tolist()),
        n_classes=tested.classes,
    )
    return Screening(c, index_of(pool))
