r"""The formulas of two sources, as printed. **They are not guarantees.**

They can be wrong far more often than their $\delta$ says, as `pacjax audit` shows. They are here
to be reproduced, swept and differentiated, and they may steer a search. To certify, use
`pacjax.bounds` and `pacjax.votes`.

`flip_probability` and `flip_rate_bound` are from the slides of Abbas and Andreopoulos. The rest are
from the paper of Walker and Lomuscio.

A loss lies in $[0, C]$ (`loss_range`), $r$ (`empirical_risk`) is its mean over all $n$ test points
(the paper's $m$), and $p$ (`mass`) is the probability of a region verified to have no loss. Most
of the formulas rest on

$$F(s) = \sum_{j=1}^n \binom{n}{j} p^{n-j} (1-p)^j
         \exp\left(-2n \left(\frac{(n-j) r}{C j} + \frac{s}{C}\right)^2\right).$$

The paper prints $s$ for $s/C$. The two agree at $C = 1$, and only $s/C$ gives its Theorem 1 back
at $p = 0$. $F$ exists for whole $n$ only, so a derivative in $n$ is a secant's slope.

References:
    Walker and Lomuscio, Tightening the Evaluation of PAC Bounds Using Formal Verification Results.
    Abbas and Andreopoulos (2022), PAC-Bayesian Bounds on Rate-Efficient Machines, slides.
"""

from dataclasses import replace

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import ndtr

from pacjax._domains import (
    AMOUNT,
    CONFIDENCE,
    DIVERGENCE,
    FINITE,
    LARGEST_SAMPLE,
    LOSS_RANGE,
    POSITIVE,
    PROBABILITY,
    RATE,
    RISK,
    Domain,
)
from pacjax._formulas import bound
from pacjax._jaxprs import IN_WHOLE_NUMBERS
from pacjax._numerics import mixture, pac_bayes
from pacjax._numerics.elementary import log1p
from pacjax._numerics.kl import kl_inverse
from pacjax._numerics.roots import Bracket, first_root

__all__ = [
    "closed_form_gap",
    "failure_probability",
    "flip_probability",
    "flip_rate_bound",
    "implicit_gap",
    "log_tail_sum",
    "mass_for_confidence",
    "mass_for_gap",
    "sample_increase",
]

_SIZE = Domain("in [1, 1e12]", lambda n: (n >= 1) & (n <= LARGEST_SAMPLE), 2, rounding=-1)
# A sweep sees by the scope that it must round its n.
_is_whole = jax.named_scope(IN_WHOLE_NUMBERS)(lambda n: _SIZE.contains(n) & (n.round() == n))
_WHOLE_SIZE = replace(_SIZE, text="a whole number in [1, 1e12]", contains=_is_whole)
_DECREASE = Domain("in [0, 1)", lambda d: (d >= 0) & (d < 1), 0.5, rounding=-1)
_SCALE = replace(POSITIVE, rounding=+1)
_SAMPLE = {"empirical_risk": RISK, "n": _WHOLE_SIZE, "loss_range": LOSS_RANGE}


def _hoeffding_gap(n: Array, delta: Array) -> Array:
    return jnp.sqrt(-jnp.log(delta) / (2 * n))


@bound(**_SAMPLE, mass=PROBABILITY, delta=CONFIDENCE)
def implicit_gap(
    empirical_risk: Array, n: Array, mass: Array, delta: Array, *, loss_range: Array | float = 1.0
) -> Array:
    r"""Bound (1): the least $s \ge 0$ with $F(s) \le \delta$. Not a guarantee.

    The paper claims that the true risk is at most $r + s$ with probability $1 - \delta$. The cost
    does not depend on $n$.

    Returns:
        $s$. Where $F(0) \le \delta$ it is 0, and so is its gradient; `log_tail_sum` still has a
        slope there. At a mass or a risk of 0, the gradient is the one-sided one.

    Examples:
        >>> print(f"{implicit_gap(0.05, n=100, mass=0.3423, delta=0.05):.5f}")
        0.09659
    """
    return loss_range * mixture.least_gap(empirical_risk / loss_range, n, mass, delta)


@bound(**_SAMPLE, gap=AMOUNT, mass=PROBABILITY)
def log_tail_sum(
    gap: Array, empirical_risk: Array, n: Array, mass: Array, *, loss_range: Array | float = 1.0
) -> Array:
    r"""$\ln F(s)$ at $s$ = `gap`: the right side of (1), in logs. Not a guarantee.

    It keeps falling with the mass where `implicit_gap` has reached 0 and `failure_probability` has
    underflowed, so it makes the better objective for a large region. It is $-\infty$ at mass 1.

    Examples:
        >>> print(f"{log_tail_sum(0.0, 0.05, n=10_000, mass=0.5):.1f}")
        -48.2
    """
    value = mixture.log_sum(gap / loss_range, empirical_risk / loss_range, n, mass)
    return jnp.where(mass < 1, value, -jnp.inf)


@bound(n=_SIZE, mass=PROBABILITY, delta=CONFIDENCE, loss_range=LOSS_RANGE)
def closed_form_gap(
    n: Array, mass: Array, delta: Array, *, loss_range: Array | float = 1.0
) -> Array:
    r"""Theorem 2's gap. Not a guarantee.

    $$C \sqrt{\tfrac12 \ln \frac{(1-p) + \sqrt{(1-p)^2 + 4xp}}{2x}}, \qquad x = \delta^{1/n}.$$

    Examples:
        >>> print(f"{closed_form_gap(n=100, mass=0.3423, delta=0.05):.5f}")
        0.10573
    """
    # The logarithm's argument y solves x y^2 - (1 - p) y - p = 0, and is near 1 at large n. This
    # is ln(y - 1), with the numerator rationalised so that nothing cancels.
    log_x, outside = jnp.log(delta) / n, 1 - mass
    numerator = outside + jnp.sqrt(outside**2 + 4 * jnp.exp(log_x) * mass)
    log_growth = jnp.log(-jnp.expm1(log_x)) - log_x + jnp.log(numerator / (numerator + 2 * mass))
    return loss_range * jnp.sqrt(jnp.logaddexp(0, log_growth) / 2)


@bound(**_SAMPLE, mass=PROBABILITY, delta=CONFIDENCE)
def failure_probability(
    empirical_risk: Array, n: Array, mass: Array, delta: Array, *, loss_range: Array | float = 1.0
) -> Array:
    r"""Theorem 3: $F$ at Hoeffding's gap $C \sqrt{\ln(1/\delta) / 2n}$. Not a guarantee.

    The paper claims that Hoeffding's bound fails with this probability, in place of $\delta$.

    Examples:
        >>> print(f"{failure_probability(0.05, n=100, mass=0.3423, delta=0.05):.5f}")
        0.01250
    """
    return mixture.total(_hoeffding_gap(n, delta), empirical_risk / loss_range, n, mass)


def _mass_where(gap: Array, risk: Array, n: Array, log_target: Array) -> Array:
    """The mass at which ln F(gap) has fallen to `log_target`."""

    def excess(mass: Array) -> Array:
        return mixture.log_sum(gap, risk, n, mass) - log_target

    start = Bracket(jnp.zeros_like(gap), jnp.ones_like(gap))
    return first_root(excess, start)


@bound(**_SAMPLE, decrease=_DECREASE, delta=CONFIDENCE)
def mass_for_confidence(
    decrease: Array,
    empirical_risk: Array,
    n: Array,
    delta: Array,
    *,
    loss_range: Array | float = 1.0,
) -> Array:
    r"""Table 1: the mass at which Theorem 3 claims $(1 - \text{decrease})\,\delta$.

    Examples:
        >>> print(f"{mass_for_confidence(0.75, 0.05, n=100, delta=0.05):.4f}")
        0.3423
    """
    log_target = jnp.log(delta) + log1p(-decrease)
    return _mass_where(_hoeffding_gap(n, delta), empirical_risk / loss_range, n, log_target)


@bound(**_SAMPLE, decrease=_DECREASE, delta=CONFIDENCE)
def mass_for_gap(
    decrease: Array,
    empirical_risk: Array,
    n: Array,
    delta: Array,
    *,
    loss_range: Array | float = 1.0,
) -> Array:
    r"""Table 2: the mass at which bound (1) is $1 - \text{decrease}$ times Hoeffding's gap.

    Examples:
        >>> print(f"{mass_for_gap(0.75, 0.05, n=100, delta=0.05):.4f}")
        0.6594
    """
    gap = (1 - decrease) * _hoeffding_gap(n, delta)
    return _mass_where(gap, empirical_risk / loss_range, n, jnp.log(delta))


@bound(decrease=_DECREASE)
def sample_increase(decrease: Array) -> Array:
    r"""Table 3: the relative growth in $n$ that shrinks Hoeffding's gap by `decrease`.

    It is $1 / (1 - \text{decrease})^2 - 1$, whatever $n$ and $\delta$ are.

    Examples:
        >>> print(f"{sample_increase(0.5):.0%}")
        300%
    """
    return decrease * (2 - decrease) / (1 - decrease) ** 2


@bound(vote=FINITE, omega=_SCALE, sigma=_SCALE)
def flip_probability(vote: Array, omega: Array, sigma: Array) -> Array:
    r"""Slide (2) at one input, whose mean is claimed to be the flip rate. Not a guarantee.

    $$\frac12 \left[1 + \operatorname{erf} \frac{a_Q(x)}{\sqrt{\omega \sigma^2 \omega} \sqrt2}
      \right]$$

    It is the chance that noise flips a linear vote $w \cdot x$ only if it is given $-|w \cdot x|$
    and $\|w\|$, which are not what the slide defines.

    Args:
        vote: $a_Q(x)$, the mean output of the voters.
        omega: $\omega$, the mean inner product of two voters' vectors.
        sigma: $\sigma_c$, the standard deviation of the noise.

    Examples:
        >>> print(f"{flip_probability(0.55, omega=0.596, sigma=0.5):.3f}")
        0.968
    """
    return ndtr(vote / omega / sigma)


@bound(flip_rate=RATE, divergence=DIVERGENCE, n=_SIZE, delta=CONFIDENCE)
def flip_rate_bound(flip_rate: Array, divergence: Array, n: Array, delta: Array) -> Array:
    r"""Slide (3), solved for the true flip rate of a majority vote. Not a guarantee.

    $$\mathrm{kl}^{-1}\left(\eta_Q^S, \frac{2 KL(Q \| P) + \ln(\xi(n) / \delta)}{n}\right)$$

    It can give 0.0067 where the truth is 0.495, on every sample. `pacjax.votes.flip_bound` is
    sound.

    Args:
        flip_rate: $\eta_Q^S$, the vote's mean flip probability on the sample.
        divergence: $KL(Q \| P)$.
        n: The size of the sample, the slide's $m$.
        delta: The claimed probability of failure.

    Examples:
        >>> print(f"{flip_rate_bound(0.0, divergence=5e-7, n=1000, delta=0.05):.4f}")
        0.0067
    """
    return kl_inverse(flip_rate, pac_bayes.budget(2 * divergence, n, delta))
