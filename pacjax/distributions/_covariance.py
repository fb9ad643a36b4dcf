"""A covariance matrix as a factor F. Noise with it is F u, for independent standard normal u.

A certificate records the factor and not the matrix, so that its claim is exact, and so that a check
need not find the same eigenvectors.
"""

from typing import Any

import numpy as np

from pacjax._arguments import as_numbers, check_finite, require

# A matrix that was saved with six digits is as far as this from symmetric and semi-definite.
_ROUNDING = 1e-5


def factor_of(covariance: Any, features: int) -> np.ndarray:
    """Of shape (features, rank), with the columns that move the features most first."""
    matrix = np.asarray(as_numbers("covariance", covariance), np.float64)
    if matrix.shape != (features, features):
        raise ValueError(
            f"the covariance needs a row and a column for each of the {features:,} features, but "
            f"has the shape {matrix.shape}"
        )
    check_finite(covariance=matrix)
    variances = matrix.diagonal()
    require(variances >= 0, "the covariance must be positive semi-definite", variance=variances)
    if not variances.any():
        raise ValueError("the covariance has no variance above 0, so there would be no noise")
    # In correlations, so that no feature's unit hides another's.
    std = np.sqrt(variances)
    unit = np.where(std > 0, std, 1e-100 * std.max())
    correlation = matrix / unit / unit[:, None]
    if (gaps := abs(correlation - correlation.T)).max() > _ROUNDING:
        i, j = np.unravel_index(gaps.argmax(), gaps.shape)
        raise ValueError(
            f"the covariance must be symmetric, but has {matrix[i, j]:g} at ({i}, {j}) and "
            f"{matrix[j, i]:g} at ({j}, {i}); put its rows and its columns in the inputs' order"
        )
    values, vectors = np.linalg.eigh(correlation / 2 + correlation.T / 2)
    if values[0] < -_ROUNDING * np.sqrt(features):
        raise ValueError(
            "the covariance is not positive semi-definite: as correlations, it has the eigenvalue "
            f"{values[0]:.3g}; estimate it from whole rows, as np.cov(rows, rowvar=False) does"
        )
    kept = np.flatnonzero(values > 1e-14 * features)[::-1]
    return std[:, None] * vectors[:, kept] * np.sqrt(values[kept])
