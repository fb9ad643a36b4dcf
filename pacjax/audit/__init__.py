r"""How often a bound for 0-1 loss is really wrong, by summing over the outcomes of the test.

Of $n$ test points, $k \sim \mathrm{Binomial}(n, 1 - p)$ fall outside an error-free region of mass
$p$, and $e \sim \mathrm{Binomial}(k, R / (1 - p))$ of those are errors. A bound misses when it is
below the true risk $R$, so the probability of a miss is a finite sum.

A bound is audited as a function `bound(errors, n_outside)` that maps two integer arrays to an array
of upper bounds on $R$. With no region, `n_outside` is $n$. It need not be monotone.

The functions named `stratified_`, `difference_` and `robust_` do the same for labels on both sides
of a region that may hold errors, where two models disagree, and among rows that are proved stable.
"""

from pacjax.audit._outcomes import WorstCase, miss_probability, worst_case
from pacjax.audit._two_rates import (
    difference_miss_probability,
    difference_worst_case,
    robust_miss_probability,
    robust_worst_case,
    stratified_miss_probability,
    stratified_worst_case,
)

__all__ = [
    "WorstCase",
    "difference_miss_probability",
    "difference_worst_case",
    "miss_probability",
    "robust_miss_probability",
    "robust_worst_case",
    "stratified_miss_probability",
    "stratified_worst_case",
    "worst_case",
]
