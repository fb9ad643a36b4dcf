"""How often a neural network can be wrong, and how sure that is."""

import importlib
from typing import TYPE_CHECKING, Any

from pacjax._version import __version__

if TYPE_CHECKING:
    from pacjax import (
        audit,
        bounds,
        certificates,
        distributions,
        io,  # noqa: F401 - in __all__, a star import would hide the standard library's
        metrics,
        noise,
        planning,
        plot,
        properties,
        published,
        regions,
        sweeps,
        verify,
        votes,
    )
    from pacjax._numerics.roots import bisect
    from pacjax._outward import rounded
    from pacjax.certificates import (
        Certificate,
        Predictions,
        certify,
        certify_noise,
        certify_predictions,
        certify_robust,
        certify_tolerance,
        check,
        compare,
        predict,
        prove,
        quantify,
        robust,
        screen,
        stratify,
    )
    from pacjax.io import from_torch, load_certificate, load_onnx, load_vnnlib, save_certificate
    from pacjax.sweeps import open_sweep, sweep

__all__ = [
    "Certificate",
    "Predictions",
    "__version__",
    "audit",
    "bisect",
    "bounds",
    "certificates",
    "certify",
    "certify_noise",
    "certify_predictions",
    "certify_robust",
    "certify_tolerance",
    "check",
    "compare",
    "distributions",
    "from_torch",
    "load_certificate",
    "load_onnx",
    "load_vnnlib",
    "metrics",
    "noise",
    "open_sweep",
    "planning",
    "plot",
    "predict",
    "properties",
    "prove",
    "published",
    "quantify",
    "regions",
    "robust",
    "rounded",
    "save_certificate",
    "screen",
    "stratify",
    "sweep",
    "sweeps",
    "verify",
    "votes",
]

# Names are imported on first use, so that a command can answer Ctrl-C while JAX is loading.
_HOMES = {
    "bisect": "_numerics.roots",
    "from_torch": "io",
    "rounded": "_outward",
    **dict.fromkeys(("Certificate", "Predictions", "check", "compare", "predict"), "certificates"),
    **dict.fromkeys(("prove", "quantify", "robust", "screen", "stratify"), "certificates"),
    **{name: "certificates" for name in __all__ if name.startswith("certify")},
    **dict.fromkeys(("load_certificate", "load_onnx", "load_vnnlib", "save_certificate"), "io"),
    **dict.fromkeys(("open_sweep", "sweep"), "sweeps"),
}


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__, "io"})


if not TYPE_CHECKING:  # to a type checker, it would make every misspelt name valid

    def __getattr__(name: str) -> Any:
        if name not in (*__all__, "io"):
            raise AttributeError(f"module 'pacjax' has no attribute {name!r}")
        module = importlib.import_module(f"pacjax.{_HOMES.get(name, name)}")
        return globals().setdefault(name, getattr(module, name) if name in _HOMES else module)
