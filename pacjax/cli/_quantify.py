"""`pacjax quantify`: how likely a model is to break a property."""

import json
from collections import Counter
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from cyclopts import Parameter

import pacjax
from pacjax.certificates import Quantification
from pacjax.certificates.internal import quantify_report as report
from pacjax.cli._output import (
    Flag,
    Handover,
    Json,
    Target,
    check_out,
    check_target,
    console,
    deliver,
    print_assumptions,
    print_table,
    progress_bars,
    say_notes,
    status,
)
from pacjax.cli._sources import Files
from pacjax.distributions import Distribution, truncated_normal
from pacjax.io import OnnxModel
from pacjax.io.internal import read_bytes
from pacjax.properties import Property

_SLOW_TO_PAY = (
    "Almost nothing was proved, so this is about as good as Monte Carlo. Proofs pay when few "
    "inputs vary or the noise is small."
)


def _with_normals(specifications: list[str], limits: tuple[Any, Any]) -> Distribution:
    mean, std = np.zeros(len(limits[0])), np.full(len(limits[0]), np.inf)
    for text in specifications:
        name, _, values = text.partition("=")
        try:
            index = range(len(mean)).index(int(name.strip().upper().removeprefix("X").lstrip("_")))
            if std[index] < np.inf:
                raise ValueError("given twice")
            mean[index], std[index] = map(float, values.split(","))
        except ValueError:
            raise ValueError(
                f"cannot use --normal {text}; give INPUT=MEAN,STD once for an input from X_0 to "
                f"X_{len(mean) - 1}, such as X_0=0.5,0.1"
            ) from None
    return truncated_normal(mean, std, lower=limits[0], upper=limits[1])


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A JSON object. By itself, `json` would keep the last value of a repeated key."""
    for key, count in Counter(key for key, _ in pairs).items():
        if count > 1:
            raise ValueError(f"the key {key!r} stands {count} times in one object; give it once")
    return dict(pairs)


def _distribution(unsafe: Property, file: Path | None, normal: list[str]) -> Distribution | None:
    if file is not None and normal:
        raise ValueError("give --distribution or --normal, not both")
    if normal and len(unsafe.cases) > 1:
        raise ValueError("--normal needs a property with one input box; use --distribution")
    limits = unsafe.cases[0][:2] if len(unsafe.cases) == 1 else (None, None)
    if file is None:
        return _with_normals(normal, limits) if normal else None
    data = read_bytes(file)
    try:
        written = json.loads(data, object_pairs_hook=_without_repeats)
        return Distribution.from_dict(written, limits, features=unsafe.n_inputs)
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        raise ValueError(f"{file} is not valid JSON ({error})") from None
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{file} is not a distribution: {error}") from None


def load_instance(model: Path, property: Path) -> tuple[OnnxModel, Property]:
    network, unsafe = pacjax.load_onnx(model), pacjax.load_vnnlib(property)
    sizes = network.input_size, network.output_size
    # Declared tensors are compared later, one by one.
    if not unsafe.declared and sizes != (unsafe.n_inputs, unsafe.n_outputs):
        raise ValueError(
            f"{model} has {network.input_size} inputs and {network.output_size} outputs, but "
            f"{property} declares {unsafe.n_inputs} and {unsafe.n_outputs}; use a matching pair"
        )
    return network, unsafe


def _print(found: Quantification) -> None:
    say = console().print
    print_table("", ("count", "value"), report.evidence(found))
    print_table(
        "The probability of a failure", ("interval", "from", "to", ""), report.intervals(found)
    )
    for example in found.counterexamples[:1]:
        x, y = report.numbers(example.x), report.numbers(example.y)
        say(f"It fails at x = ({x}), where y = ({y}).")
        say("--json and --out give every number in full.\n")
    print_assumptions(str(found), found.assumptions)


def quantify(
    model: Path,
    property: Path,
    /,
    *,
    seconds: float | None = None,
    boxes: int | None = None,
    samples: float | None = None,
    delta: float = 0.05,
    seed: int | None = None,
    normal: Annotated[list[str] | None, Parameter(negative="")] = None,
    distribution: Path | None = None,
    out: Path | None = None,
    overwrite: Flag = False,
    target: Target = None,
    as_json: Json = False,
    method: Literal["auto", "split", "polytope"] = "auto",
    handover: Handover | None = None,
) -> int:
    """Bound the probability that an ONNX model breaks a VNN-LIB property.

    Regions of inputs are proved safe or unsafe, and the rest is sampled. The inputs are uniform on
    the property's boxes, unless a flag says otherwise. Ctrl-C ends it early with a valid result.

    Example: `pacjax quantify model.onnx property.vnnlib --seconds 60 --out result`

    Args:
        model: The ONNX file.
        property: The VNN-LIB file, whose assertions describe what is unsafe.
        seconds: The time limit, compiling included; 60 unless --boxes is given.
        boxes: The most boxes to bound. With --seed and no --seconds, the result is reproducible.
        samples: How many points to draw; by default what the time allows, or else a million.
        delta: The total probability that the narrower interval misses.
        seed: Sets the draws; by default a fresh one, which the result records.
        normal: Make one input normal, cut to the property's box, as X_0=MEAN,STD. Repeatable.
        distribution: A JSON file with a mixture of such products.
        out: A new folder for the certificate, its boxes and its report.
        overwrite: Replace a certificate that is already in that folder.
        method: Split boxes, or verify a polytope, which suits many inputs; auto chooses.
    """
    check_target(target)
    check_out(out, overwrite, handover := handover or Handover())
    network, unsafe = load_instance(model, property)
    inputs = _distribution(unsafe, distribution, normal or [])
    budget: dict[str, Any] = {"seconds": seconds, "boxes": boxes, "samples": samples}
    with progress_bars() as progress:
        found = pacjax.quantify(
            network,
            unsafe,
            inputs,
            delta=delta,
            seed=seed,
            progress=progress,
            method=method,
            **budget,
        )
    (files := Files()).record_model("model", model, network)
    files.record("property", property, unsafe.sha256)
    found = files.behind(found, choices=budget | {"method": method})
    if found.mass_lower < 0.01:
        say_notes([_SLOW_TO_PAY])
    deliver(found, _print, handover, as_json=as_json, out=out, overwrite=overwrite, target=target)
    return status(found.risk_upper, target)
