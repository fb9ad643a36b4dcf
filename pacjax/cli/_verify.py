"""`pacjax verify`: whether any input breaks a property."""

from pathlib import Path

import numpy as np

import pacjax
from pacjax._outputs import require_new, write_file
from pacjax.certificates import Verdict
from pacjax.certificates.internal import Input, names_in, numbers
from pacjax.cli._output import Json, Saving, console, print_json, progress_bars
from pacjax.io.internal import Reader
from pacjax.properties import Property
from pacjax.verify import Arithmetic

_STATUS = {"unsat": 0, "sat": 1, "unknown": 3}


def _result_file(found: Verdict, unsafe: Property) -> str:
    """One word, and after "sat" the inputs and outputs, in the format of the property's version."""
    if found.counterexample is None:
        late = "timed-out" if unsafe.declared else "timeout"
        return f"{late if found.timed_out else found.verdict}\n"
    x, y = found.counterexample.x, found.counterexample.y
    if not unsafe.declared:
        pairs = [
            f"({name}_{i} {v!r})"
            for name, values in (("X", x), ("Y", y))
            for i, v in enumerate(values)
        ]
        return "sat\n({})\n".format("\n ".join(pairs))
    ((inputs, outputs, _),), lines, values = unsafe.declared, ["sat"], iter(x + y)
    for tensor in inputs + outputs:
        lines.append(f"{tensor.name} {tensor.element} [{','.join(map(str, tensor.shape))}]")
        # Plain decimals, which any reader of the standard's constants takes.
        lines += (np.format_float_positional(next(values), trim="0") for _ in range(tensor.size))
    return "\n".join(lines) + "\n"


def verify(
    model: Path,
    property: Path,
    /,
    *,
    seconds: float = 60,
    seed: int = 0,
    arithmetic: Arithmetic = "own",
    features: str | None = None,
    outputs: str | None = None,
    result: Path | None = None,
    saving: Saving | None = None,
    as_json: Json = False,
) -> int:
    """For a yes or no: decide whether any input makes an ONNX model break a VNN-LIB property.

    The exit status is 0 for unsat (none does), 1 for sat (one does), and 3 for unknown. --out
    saves the proof or the counterexample, which `pacjax check` confirms without the search.

    Example: `pacjax verify model.onnx property.vnnlib --seconds 60 --out proof`

    Args:
        model: The ONNX file.
        property: The VNN-LIB file, whose assertions describe what is unsafe.
        seconds: The time limit, compiling included.
        seed: Sets where the search for a counterexample starts.
        arithmetic: What is proved: the model's own runs, or with real its exact network, as in
            VNN-COMP.
        features: The inputs' names and units for the report, such as 'range (ft),speed (ft/s)'.
        outputs: The same for the outputs.
        result: A file for the answer, in VNN-LIB 2's format, or for version 1 in VNN-COMP's.
            --overwrite replaces it too.
    """
    (saving := saving or Saving()).check()
    if result is not None:
        require_new(result, overwrite=saving.overwrite)
    reader = Reader({"seconds": seconds, "seed": seed, "arithmetic": arithmetic})
    network = reader.read(Input("model", "model"), model)
    unsafe = reader.read(Input("property", "property"), property)
    with progress_bars() as progress:
        found = pacjax.prove(
            network,
            unsafe,
            seconds=seconds,
            seed=seed,
            progress=progress,
            arithmetic=arithmetic,
            features=names_in(features),
            outputs=names_in(outputs),
        )
    found = reader.behind(found)
    if as_json:
        print_json(found.to_dict())
    else:
        console().print(str(found))
        if example := found.counterexample:
            x, y = numbers(example.x), numbers(example.y)
            console().print(f"It fails at x = ({x}), where y = ({y}).")
            console().print("--json and --result give every number in full.")
    if result is not None:
        write_file(result, _result_file(found, unsafe).encode(), overwrite=saving.overwrite)
    if found.verdict != "unknown":
        saving.save(found, target=None)
    elif saving.out is not None:
        console(stderr=True).print("Nothing was decided, so there is no certificate to save.")
    return _STATUS[found.verdict]
