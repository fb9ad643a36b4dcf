"""Each rule by itself."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from jax import lax
from scipy import special

from pacjax import verify
from pacjax.verify._ops import RULES
from pacjax.verify._ops.convex import power_p, reciprocal_p, softplus_p
from pacjax.verify._ops.curves import elu_p, hard_swish_p, mish_p
from pacjax.verify._ops.normalisation import norm_p, normalised_p
from pacjax.verify._ops.piecewise_linear import leaky_relu_p
from pacjax.verify._ops.smooth import product_p
from pacjax.verify._ops.softmax import (
    limited_p,
    log_probability_p,
    logsumexp_p,
    probability_p,
    weighted_mean_p,
)
from pacjax.verify._ops.steps import above_p, where_p
from random_graphs import AFFINE, SHAPE


class Case(NamedTuple):
    """An elementwise rule, its function, how many constants it takes, and its parameters."""

    primitive: object
    function: object
    constants: int = 0
    params: dict = {}  # noqa: RUF012

    def __str__(self):
        return "-".join(map(str, [self.primitive, *self.params.values()]))


def elu(alpha, x):
    return np.where(x > 0, x, alpha * np.expm1(x))


CASES = [
    Case(lax.max_p, np.maximum, 1),
    Case(lax.min_p, np.minimum, 1),
    Case(lax.abs_p, np.abs),
    Case(leaky_relu_p, lambda x, slope: np.where(x > 0, x, slope * x), 1),
    Case(lax.tanh_p, np.tanh),
    Case(lax.logistic_p, special.expit),
    Case(lax.erf_p, special.erf),
    Case(lax.exp_p, np.exp),
    Case(lax.square_p, np.square),
    Case(product_p, np.multiply),
    Case(reciprocal_p, np.reciprocal),
    *(
        Case(
            power_p,
            lambda x, p=p: np.where(x < 0, np.nan, x**p),
            0,
            {"exponent": p, "least": -np.inf},
        )
        for p in (0.5, -0.5, 0.25, 3.0)
    ),
    Case(lax.log_p, np.log),
    Case(lax.log1p_p, np.log1p),
    Case(lax.expm1_p, np.expm1),
    Case(softplus_p, lambda x: np.logaddexp(x, 0)),
    Case(lax.sin_p, np.sin),
    Case(lax.cos_p, np.cos),
    Case(lax.atan_p, np.arctan),
    *(Case(elu_p, functools.partial(elu, alpha), 0, {"alpha": alpha}) for alpha in (0.5, 1.75)),
    Case(mish_p, lambda x: x * np.tanh(np.logaddexp(x, 0))),
    Case(hard_swish_p, lambda x: x * np.clip(x + 3, 0, 6) / 6),
    Case(lax.sign_p, np.sign),
    Case(lax.floor_p, np.floor),
    Case(lax.ceil_p, np.ceil),
    Case(lax.round_p, np.rint, 0, {"rounding_method": lax.RoundingMethod.TO_NEAREST_EVEN}),
    Case(above_p, lambda x, threshold: 1.0 * (x > threshold), 1),
    Case(limited_p, lambda x: np.where(abs(x) > 9, np.nan, x), 0, {"limit": 9}),
]
FUNCTIONS = {case.primitive: case.function for case in CASES}


def test_every_elementwise_rule_has_a_case():
    elementwise = {p for p, rule in RULES.items() if getattr(rule, "elementwise", False)}
    assert elementwise == {*FUNCTIONS, where_p}


def intervals(rng, shape, dtype):
    """Of every scale, with some that are points and some that end at 0."""
    lower = rng.normal(size=shape) * 10 ** rng.uniform(-5, 1.2, shape)
    upper = lower + 10 ** rng.uniform(-9, 1.3, shape) * (rng.random(shape) < 0.95)
    shift = np.choose(rng.choice(3, shape, p=[0.9, 0.05, 0.05]), [0, lower, upper])
    return verify.Interval((lower - shift).astype(dtype), (upper - shift).astype(dtype))


def within(rng, x):
    lower, upper = np.array(x, float)
    shares = rng.uniform(-0.2, 1.2, (40, *lower.shape))
    shares[0], shares[1] = -1, 2
    return np.clip(lower + shares * (upper - lower), lower, upper)


def assert_encloses(relax, operands, points, values, rng):
    """To within 16 roundings of the stated size, at the first alphas and at random ones."""
    dtype = operands[0].lower.dtype
    alpha = rng.uniform(-0.3, 1.3, values.shape[1:]).clip(0, 1).astype(dtype)

    @jax.jit
    def compiled(alpha, *operands):
        found = relax(*operands)
        lines = [[side.line(a) for a in (side.start, alpha)] for side in found[1:3]]
        return found.range, lines, found.size, found.inactive, found.stable, found.undefined

    found = jax.tree.map(np.asarray, compiled(alpha, *operands))
    bounds, lines, size, inactive, stable, undefined = found
    # Exactly what leaves the domain is undefined. Only a pole can fall between the points.
    outside = ~np.isfinite(values).all(axis=0)
    if undefined is None:
        undefined = np.zeros_like(outside)
    else:
        assert not (undefined & ~outside & (points[0][0] * points[0][1] > 0)).any()
    assert not (outside & ~undefined).any()
    values = np.where(undefined, 0, values)
    slack = np.where(undefined, np.inf, 8 * np.finfo(dtype).eps * size + np.finfo(dtype).tiny)
    for sign, end, side in zip((1, -1), bounds, lines, strict=True):
        assert (sign * (values - end) >= -slack).all()
        for slopes, offset, picks in side:
            read = points if picks is None else [x.reshape(len(x), -1)[:, picks] for x in points]
            terms = sum(s * x for s, x in zip(slopes, read, strict=False))
            terms = terms if terms.shape == values.shape else terms.sum(axis=-1, keepdims=True)
            gap = sign * (values - offset - terms)
            assert (gap >= -slack).all()
            assert inactive is None or not slopes[0][inactive].any()
            assert stable is None or (gap <= slack)[:, stable].all()


PRECISIONS = [np.float64, pytest.param(np.float32, marks=pytest.mark.slow)]


@pytest.mark.parametrize("dtype", PRECISIONS)
@pytest.mark.parametrize("case", CASES, ids=str)
def test_lines_enclose_their_function(case, dtype):
    rng, (primitive, function, count, params) = np.random.default_rng(0), case
    varying = [intervals(rng, 4000, dtype) for _ in range(1 + (primitive is product_p))]
    constants = (rng.normal(size=(count, 4000)) * 10 ** rng.uniform(-4, 3, 4000)).astype(dtype)
    points = [within(rng, x) for x in varying]
    with np.errstate(all="ignore"):
        values = function(*points, *constants)
    relax = functools.partial(RULES[primitive].relax, **params)
    assert_encloses(relax, [*varying, *constants], points, values, rng)


@pytest.mark.parametrize("case", CASES, ids=str)
def test_forward_errors_cover_every_move_of_the_operands(case):
    rng, (primitive, function, count, params) = np.random.default_rng(0), case
    varying = [intervals(rng, 4000, float) for _ in range(1 + (primitive is product_p))]
    constants, errors = (
        rng.normal(size=(count, 4000)),
        10 ** rng.uniform(-4, 1, (len(varying), 4000)),
    )
    points = [within(rng, x) for x in varying]
    moved = [x + within(rng, (-e, e)) for x, e in zip(points, errors, strict=True)]
    function = np.positive if primitive is limited_p else function  # a run has no limit
    with np.errstate(all="ignore"):
        before, after = function(*points, *constants), function(*moved, *constants)
        change = abs(after - before) - np.spacing(abs(before))
    error = jax.jit(functools.partial(RULES[primitive].forward_error, **params))
    found = np.asarray(error(list(errors), *varying, *constants))
    # The moves are at least 1e-4, and are themselves rounded.
    assert ((change <= found * (1 + 1e-9)) | (found == np.inf)).all()
    assert np.isfinite(found).mean() > 0.1


CURVES = [lax.tanh_p, lax.logistic_p, lax.erf_p, lax.sin_p, lax.atan_p, elu_p, mish_p, hard_swish_p]


@pytest.mark.parametrize("case", [case for case in CASES if case.primitive in CURVES], ids=str)
def test_lines_are_nearly_the_closest_possible(case):
    ends = np.sort(np.random.default_rng(0).uniform(-5, 5, (2, 200)), axis=0)
    lower, upper = ends[:, np.diff(ends, axis=0)[0] < (6 if case.primitive is lax.sin_p else 10)]

    @jax.jit
    def lines(x):
        return [
            side.line(side.start) for side in RULES[case.primitive].relax(x, **case.params)[1:3]
        ]

    x = np.linspace(lower, upper, 201)
    # The convex envelope at the middle is the lowest chord there.
    share = (
        np.arange(100, 0, -1)[:, None, None]
        / np.add.outer(range(100, 0, -1), range(1, 101))[..., None]
    )
    for sign, ((slope,), offset, _) in zip(
        (1, -1), lines(verify.Interval(lower, upper)), strict=True
    ):
        y = sign * case.function(x)
        chords = (1 - share) * y[:100, None] + share * y[101:]
        envelope = np.minimum(y[100], chords.min(axis=(0, 1)))
        assert (
            envelope - sign * (slope * x[100] + offset) < 0.01 * np.ptp(y, axis=0) + 1e-12
        ).all()


@pytest.mark.parametrize("dtype", PRECISIONS)
def test_waves_are_enclosed_far_from_zero(dtype):
    rng = np.random.default_rng(0)
    lower = (rng.normal(size=4000) * 10 ** rng.uniform(0, 18, 4000)).astype(dtype)
    x = verify.Interval(lower, lower + rng.uniform(0, 7, 4000).astype(dtype))
    points = within(rng, x)
    for primitive in (lax.sin_p, lax.cos_p):
        found, values = (
            jax.jit(lambda x, p=primitive: RULES[p].relax(x).range)(x),
            FUNCTIONS[primitive](points),
        )
        # However large the argument, the range is as accurate as a few roundings of 2π.
        assert (values.min(axis=0) >= found.lower - 32 * np.finfo(dtype).eps).all()
        assert (values.max(axis=0) <= found.upper + 32 * np.finfo(dtype).eps).all()


def test_lines_enclose_a_where():
    rng = np.random.default_rng(0)
    then, other = (intervals(rng, 4000, float) for _ in range(2))
    test = verify.Interval(*np.sort(rng.integers(2, size=(2, 4000)), axis=0).astype(float))
    excess = verify.Interval(then.lower - other.upper, then.upper - other.lower)
    points = [within(rng, then), within(rng, other), within(rng, test).round()]
    values = np.where(points[2], *points[:2])
    assert_encloses(RULES[where_p].relax, [then, other, test, excess], points, values, rng)


ROWS = {"weight": 0.25, "offset": 1e-5}


def row_cases(rng, dtype):
    """For each rule over rows: its intervals, points in them, and its values there."""
    x = intervals(rng, (1000, 4), dtype)
    points = within(rng, x)
    norms = np.sqrt((points**2).mean(axis=-1, keepdims=True) + 1e-5)
    total = special.logsumexp(points, axis=-1, keepdims=True)
    frames = verify.Interval(x.lower[None], x.upper[None])

    def hull(values):
        ends = values.min(axis=0).astype(dtype), values.max(axis=0).astype(dtype)
        return verify.Interval(np.nextafter(ends[0], -np.inf), np.nextafter(ends[1], np.inf))

    logs, centred = points - total, points - points.mean(axis=-1, keepdims=True)
    inverse = 1 / np.sqrt(centred.var(axis=-1, keepdims=True) + 1e-5)
    wide, mean = (
        verify.Interval(x.lower[:, 0] - 99, x.upper[:, 0] + 99),
        (np.exp(logs) * points).sum(-1),
    )
    return [
        (norm_p, ROWS, [x], [points], norms),
        (
            normalised_p,
            ROWS | {"centred": False},
            [x, hull(1 / norms)],
            [points, 1 / norms],
            points / norms,
        ),
        (
            normalised_p,
            ROWS | {"centred": True},
            [hull(centred), hull(inverse)],
            [centred, inverse],
            centred * inverse,
        ),
        (logsumexp_p, {}, [x, frames], [points], total),
        (probability_p, {}, [hull(logs), frames], [logs], np.exp(logs)),
        (log_probability_p, {}, [hull(logs), frames], [logs], logs),
        (weighted_mean_p, {}, [wide, hull(np.exp(logs)), x], [mean], mean),
    ]


@pytest.mark.parametrize("dtype", PRECISIONS)
def test_lines_enclose_functions_of_rows(dtype):
    rng = np.random.default_rng(0)
    for primitive, params, *case in row_cases(rng, dtype):
        assert_encloses(functools.partial(RULES[primitive].relax, **params), *case, rng)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_elementary_functions_are_as_accurate_as_the_rounding_margin_assumes(dtype):
    x = np.concatenate([np.linspace(-20, 20, 801), np.geomspace(1e-30, 80, 200)]).astype(dtype)
    positive = np.concatenate([np.geomspace(1e-12, 1e12, 300), np.linspace(0.01, 3, 300)]).astype(
        dtype
    )
    for function, exact, relative, points in [
        (lax.tanh, mpmath.tanh, False, x),
        (lax.logistic, mpmath.sigmoid, False, x),
        (lax.erf, mpmath.erf, False, x),
        (lax.exp, mpmath.exp, True, x),
        (lax.expm1, mpmath.expm1, True, x),
        (jax.nn.softplus, lambda x: mpmath.log1p(mpmath.exp(x)), True, x),
        (lax.atan, mpmath.atan, False, x),
        (lax.sin, mpmath.sin, False, positive**2),
        (lax.cos, mpmath.cos, False, positive**2),
        (lax.log, mpmath.log, True, positive),
        (
            RULES[lax.log1p_p].apply,
            mpmath.log1p,
            True,
            np.concatenate([positive, -positive[positive < 1]]),
        ),
        (lax.sqrt, mpmath.sqrt, True, positive),
        (lax.rsqrt, lambda x: 1 / mpmath.sqrt(x), True, positive),
        (lambda x: x**2.25, lambda x: mpmath.mpf(x) ** 2.25, True, positive),
    ]:
        with mpmath.workdps(40):
            for at, found in zip(
                points.tolist(), np.asarray(function(points)).tolist(), strict=True
            ):
                size = abs(found) if relative else 1
                assert abs(found - exact(at)) <= 8 * np.finfo(dtype).eps * size, (function, at)


WINDOWS = [
    ((3, 3), (2, 2), ((1, 1), (1, 1)), (1, 1), (1, 1)),
    ((2, 3), (1, 3), ((0, 1), (-1, 2)), (2, 1), (1, 2)),
    ((1, 1), (2, 1), ((0, 0), (0, 0)), (1, 1), (1, 1)),
]


@pytest.mark.parametrize("window", WINDOWS)
def test_lines_enclose_a_max_pool(window):
    rng = np.random.default_rng(0)
    centre = rng.normal(size=(20, 21)) - 3
    x = verify.Interval(centre - rng.random(centre.shape), centre + rng.random(centre.shape) ** 3)
    names = "window_dimensions", "window_strides", "padding", "base_dilation", "window_dilation"
    relax = functools.partial(
        RULES[lax.reduce_window_max_p].relax, **dict(zip(names, window, strict=True))
    )
    points = within(rng, x)
    values = jax.vmap(lambda x: lax.reduce_window(x, -np.inf, lax.max, *window))(points)
    assert_encloses(relax, [x], [points], np.asarray(values), rng)


def test_max_pool_padding_is_not_zero():
    def model(x):
        return lax.reduce_window(x, -np.inf, lax.max, (3, 3), (2, 2), ((1, 1), (1, 1)))

    lower, upper = verify.output_bounds(
        model, np.full((4, 4), -2.0), np.full((4, 4), -1.0), round_outward=False
    )
    assert (lower == -2).all()
    assert (upper == -1).all()


def test_every_affine_rule_steps_back_through_its_own_forward_map():
    rng = np.random.default_rng(0)
    layers = [make(rng, SHAPE) for make in AFFINE.values()]
    mixing = rng.normal(size=(np.prod(SHAPE), 5))

    def model(x):
        return jnp.concatenate([layer((mixing @ x).reshape(SHAPE)).ravel() for layer in layers])

    middle, *moved = jax.jit(jax.vmap(model))(np.eye(6, 5, -1))
    reach = abs(np.array(moved) - middle[None]).sum(axis=0)
    found = verify.output_bounds(model, -np.ones(5), np.ones(5), round_outward=False)
    np.testing.assert_allclose(found, (middle - reach, middle + reach), atol=1e-12)
