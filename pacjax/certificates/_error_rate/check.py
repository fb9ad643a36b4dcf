"""What a check of an error rate counts and verifies again."""

from collections.abc import Iterator
from typing import cast

import numpy as np

from pacjax._progress import Progress
from pacjax.certificates import _base as base
from pacjax.certificates._base import Finding, Input
from pacjax.certificates._error_rate.certify import protocol_of
from pacjax.certificates._error_rate.record import Certificate
from pacjax.certificates._error_rate.screened import ScreenedProtocol
from pacjax.certificates._error_rate.screening import drawn_rows
from pacjax.verify import Method

TEST, POOL = Input("test", "rows", labelled=True), Input("pool", "rows")
DESIGN = Input("design", "rows", labelled=True, counted=False)


def inputs(c: Certificate) -> list[Input]:
    has_pool = c.screened is not None
    has_test, has_design = not (c.screened and c.screened.rows), has_pool or "design" in c.hashes
    return [base.CLASSIFIER, *[TEST] * has_test, *[POOL] * has_pool, *[DESIGN] * has_design]


def count(c: Certificate, given: base.Given, progress: Progress) -> Certificate:
    model = given["model"]
    if "test" in given:
        return protocol_of(c).with_test(model, given["test"], progress)
    if "design" in given:
        if c.screened and not ScreenedProtocol(c).vouches_for(c.regions, given["design"]).all():
            raise ValueError(
                "a region is beyond the stated radius, or holds a design point of another class"
            )
        return c
    x, pool = given["pool"], ScreenedProtocol(c).pool
    again = ScreenedProtocol(c).with_pool(model, x, inside := c.regions.contains(x), progress)
    if not pool.rows:
        return again
    rows = drawn_rows(inside, c.n_inside, c.n - c.n_inside, c.seed or 0)
    if tuple(rows) != pool.rows or len(rows) != len(pool.labels):
        raise ValueError("the labelled rows are not those that the seed draws")
    picks = model.picks(x[rows], progress, c.regions)
    return ScreenedProtocol(again).with_labels(inside[rows], picks, np.array(pool.labels))


def proofs(c: Certificate, given: base.Given, progress: Progress) -> Iterator[Finding]:
    if not (total := len(c.regions.labels)):
        return
    model = given["model"]
    left = model.check_regions(c.regions)
    # On another device a box can just miss by the method that found it. Any proof will do.
    for method in dict.fromkeys([cast(Method, c.verifier), "alpha-crown"]):
        left = left.select(~model.verifies(left, method, "Verifying the regions", progress))
    yield base.finding(
        "regions",
        not len(left.labels),
        f"All {total:,} regions verify in float64, with rounding allowed for.",
        f"{len(left.labels):,} of the {total:,} regions do not verify for this model.",
    )
