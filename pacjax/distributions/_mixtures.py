"""Mixtures of products of uniform and normal features: built, read and described."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from itertools import groupby
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pacjax._arguments import as_numbers, check_box, check_finite, require
from pacjax._frames import check_aligned
from pacjax.distributions._covariance import factor_of

# Within these, a truncated normal's mass does not underflow and keeps nine digits or so.
_FURTHEST, _NARROWEST = 30, 1e-4
# What one sentence lists.
_MOST_FEATURES, _MOST_COMPONENTS = 8, 4
_KEYS = "weight", "lower", "upper", "mean", "std"
# JSON has no infinite numbers.
_NO_LIMIT = {"lower": "-inf", "upper": "inf"}


def z_scores(x: np.ndarray, mean: np.ndarray, std: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        return ((x - mean) / std).clip(-40, 40)


@dataclass(frozen=True, eq=False)
class Distribution:
    """A mixture, made by the other functions here.

    Attributes:
        weights: One for each component. They are divided by their sum.
        lower: The least value of each feature, in a row for each component.
        upper: The greatest. For a normal feature, either may be infinite.
        mean: The centre of the normal before it is truncated.
        std: Its standard deviation, which is infinite for a uniform feature.
        factor: For correlated normal features, a matrix F such that they are mean + F u, with u
            independent and standard normal. The others then describe each feature by itself.
    """

    weights: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    mean: np.ndarray
    std: np.ndarray
    factor: np.ndarray | None = None

    def __post_init__(self) -> None:
        for item in fields(self)[: None if self.factor is not None else -1]:
            value = np.array(as_numbers(item.name, getattr(self, item.name)), np.float64)
            object.__setattr__(self, item.name, value)
        shapes = {part.shape for part in (self.lower, self.upper, self.mean, self.std)}
        if (
            shapes != {(*self.weights.shape, *self.lower.shape[-1:])}
            or self.lower.ndim != 2
            or not self.lower.size
        ):
            raise ValueError("a distribution needs a weight and a row of features per component")
        check_finite(weights=self.weights)
        require(
            (self.weights > 0) & (self.weights < 1e300), "weights must be positive", it=self.weights
        )
        # Of a single component, an error names just the feature.
        rows = 0 if len(self.weights) == 1 else slice(None)
        lower, upper, mean, std = (part[rows] for part in _columns(self))
        # A normal feature may lack a limit. Its other one, if any, then stands in for these checks.
        no_lower, no_upper = (np.isfinite(std) & (end == np.inf) for end in (-lower, upper))
        low = np.where(no_lower, np.where(no_upper, 0, upper), lower)
        high = np.where(no_upper, low, upper)
        check_box(low, high)
        check_finite(mean=mean)
        size = np.maximum(abs(low), abs(high))
        require(size < 1e300, "limits must be under 1e300", it=size)
        require(std > 0, "std must be positive", it=std)
        a, b = (z_scores(end, mean, std) for end in (lower, upper))
        flat = ~is_normal(self)[rows]
        require(
            flat | ((a < _FURTHEST) & (b > -_FURTHEST)),
            f"a normal's mean must be within {_FURTHEST} standard deviations of its limits",
            mean=mean,
        )
        require(
            flat | (b - a >= _NARROWEST),
            "a normal that is 10,000 times as wide as its limits must be given as uniform",
            std=std,
        )

    def __str__(self) -> str:
        return in_words(self, "to_dict()")

    def to_dict(self) -> dict[str, Any]:
        """Plain data for JSON, in which a uniform feature has a `mean` and a `std` of null.

        An infinite limit is the string "-inf" or "inf". Correlated features have only a `mean` and
        a `factor`.
        """
        if self.factor is not None:
            return {"mean": self.mean[0].tolist(), "factor": self.factor.tolist()}
        limits = [
            np.where(np.isfinite(end), end, np.array(word, object))
            for end, word in zip((self.lower, self.upper), _NO_LIMIT.values(), strict=True)
        ]
        normal = [np.where(np.isfinite(self.std), x, np.array(None)) for x in (self.mean, self.std)]
        columns = (self.weights, *limits, *normal)
        rows = zip(*(column.tolist() for column in columns), strict=True)
        return {"components": [dict(zip(_KEYS, row, strict=True)) for row in rows]}

    @classmethod
    def from_dict(
        cls, data: Any, limits: tuple[Any, Any] = (None, None), *, features: int | None = None
    ) -> "Distribution":
        """The inverse of `to_dict`. Any key may be left out; `limits` stand in for missing ones.

        One number stands for all `features`: by default, as many as a component's longest list has.
        """
        if isinstance(data, dict) and {*data} in ({"mean", "covariance"}, {"mean", "factor"}):
            for key, value in data.items():
                for x in np.array(value, object).ravel():
                    if not (_is_number(x) and abs(x) <= sys.float_info.max):
                        raise ValueError(f"{key} must be an array of numbers, but has {x!r:.60}")
            data = {key: np.array(value, np.float64) for key, value in data.items()}
            if "factor" in data:
                return _correlated(data["mean"], data["factor"])
            return normal(data["mean"], covariance=data["covariance"])
        parts = data.get("components") if isinstance(data, dict) and len(data) == 1 else None
        if not (isinstance(parts, list) and parts and all(isinstance(p, dict) for p in parts)):
            raise ValueError(
                'a distribution must have the form {"components": [{...}, ...]}, or '
                '{"mean": [...], "covariance": [[...], ...]}'
            )
        components, weights = [], []
        for number, part in enumerate(parts, 1):
            try:
                weight, columns = _read_component(part, limits, features)
                components.append(truncated_normal(**columns))
            except (ValueError, OverflowError) as error:
                raise ValueError(f"in component {number}, {error}") from None
            weights.append(weight)
        return mixture(components, weights)


def is_normal(d: Distribution) -> np.ndarray:
    return np.isfinite(d.std) & (d.lower < d.upper)


def in_words(d: Distribution, source: str) -> str:
    """The distribution in a sentence. If that stops short, it names the `source` of it all."""
    normal, shares = is_normal(d), d.weights / d.weights.sum()

    def law(i: int, j: int) -> str:
        low, high, mean, std = (f"{column[i, j]:.15g}" for column in _columns(d))
        if (low, high) == ("-inf", "inf"):
            return f"normal({mean}, {std})"
        if normal[i, j]:
            return f"normal({mean}, {std}) cut to [{low}, {high}]"
        return f"uniform on [{low}, {high}]" if d.lower[i, j] < d.upper[i, j] else f"fixed at {low}"

    def component(i: int) -> tuple[str, int]:
        """Its first features, and how many are left. Three or more alike are one entry."""
        entries, count = [], d.lower.shape[1]
        for text, run in groupby(range(count), lambda j: law(i, j)):
            alike = [*run]
            spans = [alike] if len(alike) > 2 else [[j] for j in alike]
            entries += [(span, text) for span in spans]
            if len(entries) >= _MOST_FEATURES:
                break
        named = [
            f"x{span[0]} {text}" if len(span) == 1 else f"x{span[0]} to x{span[-1]} each {text}"
            for span, text in entries[:_MOST_FEATURES]
        ]
        left = count - 1 - entries[:_MOST_FEATURES][-1][0][-1]
        return ", ".join(named) + f", and {left:,} more" * bool(left), left

    texts, left = zip(*map(component, range(min(len(shares), _MOST_COMPONENTS))), strict=True)
    more = len(shares) - len(texts)
    rest = f"; {source} has all of it" * bool(more or any(left))
    if d.factor is not None:
        return (
            f"jointly normal features, with {texts[0]}; {source} has F, and the covariance is FFᵀ"
        )
    if len(shares) == 1:
        return f"independent features, with {texts[0]}{rest}"
    listed = [f"{share:.6g} of ({text})" for share, text in zip(shares, texts, strict=False)]
    listed += [f"and {more:,} more"] * bool(more)
    return f"a mixture of {len(shares):,} products: {'; '.join(listed)}{rest}"


def truncated_normal(
    mean: ArrayLike, std: ArrayLike, *, lower: ArrayLike, upper: ArrayLike
) -> Distribution:
    """Independent normal features, each cut to its limits. An infinite `std` makes one uniform.

    Examples:
        >>> print(truncated_normal(0, [1, np.inf], lower=-2, upper=2))
        independent features, with x0 normal(0, 1) cut to [-2, 2], x1 uniform on [-2, 2]
    """
    named = {"lower": lower, "upper": upper, "mean": mean, "std": std}
    check_aligned(**named)
    arrays = [as_numbers(*pair) for pair in named.items()]
    if len({np.size(array) for array in arrays} - {1}) > 1:
        sizes = ", ".join(f"{name} has {np.size(a)}" for name, a in zip(named, arrays, strict=True))
        raise ValueError(f"give one number, or one for each feature, but {sizes}")
    return Distribution(np.ones(1), *np.broadcast_arrays(*(np.reshape(a, (1, -1)) for a in arrays)))


def _correlated(mean: Any, factor: Any) -> Distribution:
    check_finite(factor=factor)
    if np.ndim(factor) != 2 or np.size(mean) not in (1, len(factor)):
        raise ValueError("give one mean, or one for each row of the covariance or the factor")
    std = np.linalg.norm(factor, axis=1)
    if np.linalg.matrix_rank(factor[std > 0] / std[std > 0, None], tol=1e-9) < max(
        factor.shape[1], 1
    ):
        raise ValueError("the factor's columns must be independent")
    mean = np.broadcast_to(np.ravel(as_numbers("mean", mean)), len(std))
    lower, upper = (np.where(std > 0, end, mean) for end in (-np.inf, np.inf))
    alone = truncated_normal(mean, np.where(std > 0, std, np.inf), lower=lower, upper=upper)
    return replace(alone, factor=factor)


def normal(
    mean: ArrayLike, std: ArrayLike | None = None, *, covariance: ArrayLike | None = None
) -> Distribution:
    """Normal features with no limits: independent ones, or correlated ones with a `covariance`.

    A property applies only within its boxes, so what falls outside them counts as passing.

    Examples:
        >>> print(normal([0, 5], 0.1))
        independent features, with x0 normal(0, 0.1), x1 normal(5, 0.1)
    """
    if (std is None) == (covariance is None):
        raise ValueError("give either std or covariance")
    if std is None:
        check_aligned(mean=mean, covariance=covariance)
        size = np.size(mean) if np.ndim(mean) else len(np.atleast_1d(covariance))  # type: ignore[arg-type]
        return _correlated(mean, factor_of(covariance, size))
    check_finite(std=as_numbers("std", std))
    return truncated_normal(mean, std, lower=-np.inf, upper=np.inf)


def uniform(lower: ArrayLike, upper: ArrayLike) -> Distribution:
    """Uniform on a box. A feature of zero width is a constant."""
    return truncated_normal(0, np.inf, lower=lower, upper=upper)


def _columns(part: Distribution) -> list[np.ndarray]:
    return [part.lower, part.upper, part.mean, part.std]


def _require_products(*parts: Distribution) -> None:
    if any(part.factor is not None for part in parts):
        raise ValueError("correlated features cannot be joined to others; give one covariance")


def product(first: Distribution, *others: Distribution) -> Distribution:
    """Independent groups of features, one after another."""
    _require_products(first, *others)
    for other in others:
        left, right = np.indices((len(first.weights), len(other.weights))).reshape(2, -1)
        pairs = zip(_columns(first), _columns(other), strict=True)
        weights = first.weights[left] * other.weights[right]
        first = Distribution(weights, *(np.c_[a[left], b[right]] for a, b in pairs))
    return first


def mixture(parts: Sequence[Distribution], weights: ArrayLike | None = None) -> Distribution:
    """Each of the parts with a probability in proportion to its weight, by default the same."""
    _require_products(*parts)
    shares = np.ones(len(parts)) if weights is None else as_numbers("weights", weights)
    if shares.shape != (len(parts),) or len({part.lower.shape[1] for part in parts}) != 1:
        raise ValueError("a mixture needs parts with the same features, and a weight for each")
    scaled = [share * (p.weights / p.weights.sum()) for share, p in zip(shares, parts, strict=True)]
    columns = zip(*map(_columns, parts), strict=True)
    return Distribution(np.concatenate(scaled), *map(np.concatenate, columns))


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def _column(key: str, value: Any) -> np.ndarray:
    optional = key in ("mean", "std")
    if value is None and not optional:
        raise ValueError(f"{key} is missing, and there is no single input box to take it from")
    column = np.array(value, object, ndmin=1)
    word = _NO_LIMIT.get(key)  # or null, for a mean or a std
    if column.ndim > 1 or not all(
        _is_number(x) or (isinstance(x, str | None) and x == word) for x in column
    ):
        raise ValueError(f"{key} must be a number or a list of numbers, but is {value!r:.60}")
    return column


def _read_component(
    part: dict[str, Any], limits: tuple[Any, Any], features: int | None
) -> tuple[float, dict[str, np.ndarray]]:
    """The component's weight, and its arguments for `truncated_normal`."""
    if unknown := [key for key in part if key not in _KEYS]:
        raise ValueError(f"it has the key {unknown[0]!r}; use {', '.join(_KEYS)}")
    given: dict[str, Any] = dict(zip(_KEYS, (1, *limits, None, None), strict=True)) | part
    weight = given.pop("weight")
    if not (_is_number(weight) and weight > 0):
        raise ValueError(f"weight must be one positive number, but is {weight!r:.60}")

    columns = {key: _column(key, value) for key, value in given.items()}
    features = features or max(map(len, columns.values()))
    for key, column in columns.items():
        if len(column) not in (1, features):
            raise ValueError(
                f"{key} has {len(column)} numbers; give one, or one for each of {features} features"
            )
        columns[key] = np.broadcast_to(column, features)

    no_mean, no_std = (np.equal(columns[key], np.array(None)) for key in ("mean", "std"))
    if (no_mean != no_std).any():
        raise ValueError("a std needs a mean too, and a mean needs a std too")
    columns["mean"] = np.where(no_mean, 0, columns["mean"])
    columns["std"] = np.where(no_std, np.inf, columns["std"])
    return float(weight), {key: column.astype(np.float64) for key, column in columns.items()}
