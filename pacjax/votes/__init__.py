r"""PAC-Bayes bounds for weighted majority votes, and votes learned by minimising them.

At each point, each voter casts a *ballot*: shares of the classes that sum to 1. The vote picks the
class with the largest share under the posterior weights $Q$. A tie counts as an error, or a flip.

**The voters and the prior $P$ must be chosen without the sample**: train them on other data. Each
bound then holds with probability at least $1 - \delta$ for every $Q$ at once, so $Q$ may be learned
from the sample. Weights need not sum to 1, as they are divided by their sum.

As in `pacjax.bounds`, results follow the caller's precision and are rounded to the safe side, and a
bad value raises a ValueError if it is concrete and gives NaN if it is traced.
"""

from pacjax.votes._bounds import (
    VoteCertificate,
    c_bound,
    certify,
    flip_bound,
    gibbs_bound,
    learn,
    tandem_bound,
)
from pacjax.votes._statistics import (
    Statistics,
    categorical_divergence,
    class_ballots,
    gaussian_divergence,
    paired_flip_rate,
    sign_ballots,
    statistics,
)

__all__ = [
    "Statistics",
    "VoteCertificate",
    "c_bound",
    "categorical_divergence",
    "certify",
    "class_ballots",
    "flip_bound",
    "gaussian_divergence",
    "gibbs_bound",
    "learn",
    "paired_flip_rate",
    "sign_ballots",
    "statistics",
    "tandem_bound",
]
