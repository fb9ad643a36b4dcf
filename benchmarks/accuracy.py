"""The kernels against mpmath, as in the tests but on many more inputs: `accuracy.py [POINTS]`."""

import sys
from pathlib import Path

import jax
import numpy as np

from common import report, sized

sys.path.append(str(Path(__file__).parent.parent / "tests"))

import kernel_errors


def main(points: str = sized("2000", "40")) -> None:
    jax.config.update("jax_enable_x64", True)
    ranges, targets = {}, {}
    for dtype, tolerance in kernel_errors.TOLERANCE.items():
        for kernel in (*kernel_errors.KERNELS, kernel_errors.pac_bayes_kl):
            errors = np.array(kernel(seed=7, size=int(points), dtype=dtype), float)
            name = f"{kernel.__name__} {dtype.__name__}"
            ranges[name] = [errors.min(), errors.max()]
            targets[name] = errors.min() >= 0 and errors.max() <= tolerance
    report({"points": int(points), "least_and_greatest_relative_excess": ranges}, targets)


if __name__ == "__main__":
    main(*sys.argv[1:])
