r"""Sound upper bounds on the true risk $R$ of a fixed model.

The test points are independent draws, and the model, the region and $\delta$ are chosen without
them. Each bound then holds with probability at least $1 - \delta$.

The `verified_*` bounds use a region of mass $p$ on which the loss is 0. The $k$ test points outside
it are independent draws of the risk $q$ there, and $R = (1 - p) q$. So any upper limit $U$ on $q$
gives $R \le (1 - p) U$, also when `mass` is only a lower bound on $p$. If the region's risk is
only known to be at most $\gamma$ (`risk_inside`), the bound is $\max(\gamma, p\gamma + (1-p) U)$.

The stratified bounds let the region hold errors, and label both of its sides. `risk_difference`
compares two models from labels where they disagree. `robust_risk` counts all that is outside
the region as lost, and labels only the inside.

The PAC-Bayes bounds are for a posterior that may be learned from the sample. The betting bounds
read the losses themselves, along the last axis and in the order drawn.

Every function is compiled, broadcasts its arguments, follows their precision and is differentiable
in all of them; counts may be real. Results are rounded to the safe side. A value outside its domain
raises a ValueError if it is concrete, and gives NaN in its own element if it is traced.
"""

from pacjax.bounds._betting import (
    anytime_betting,
    betting,
    verified_anytime_betting,
    verified_betting,
)
from pacjax.bounds._classical import (
    binomial_tail,
    clopper_pearson,
    clopper_pearson_lower,
    hoeffding,
    kl,
    kl_inverse,
    mass_lower,
    pac_bayes_kl,
    planning_width,
    verified_clopper_pearson,
    verified_hoeffding,
    verified_kl,
    verified_p_value,
    verified_pac_bayes_kl,
)
from pacjax.bounds._stratified import (
    risk_difference,
    robust_risk,
    stratified,
    stratified_lower,
    verified_stratified,
    verified_stratified_lower,
)

__all__ = [
    "anytime_betting",
    "betting",
    "binomial_tail",
    "clopper_pearson",
    "clopper_pearson_lower",
    "hoeffding",
    "kl",
    "kl_inverse",
    "mass_lower",
    "pac_bayes_kl",
    "planning_width",
    "risk_difference",
    "robust_risk",
    "stratified",
    "stratified_lower",
    "verified_anytime_betting",
    "verified_betting",
    "verified_clopper_pearson",
    "verified_hoeffding",
    "verified_kl",
    "verified_p_value",
    "verified_pac_bayes_kl",
    "verified_stratified",
    "verified_stratified_lower",
]
