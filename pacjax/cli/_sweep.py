"""`pacjax sweep`: a function over a grid."""

import contextlib
import io
import math
import re
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from cyclopts import Parameter

import pacjax
from pacjax._executors import on_dask
from pacjax._extras import optional
from pacjax._jaxprs import UntraceableError
from pacjax._outputs import require_new, write_file
from pacjax._outward import rounded
from pacjax.cli._bound import PLANS, PUBLISHED, SOUND, Functions, look_up
from pacjax.cli._output import (
    DONE,
    Flag,
    Json,
    console,
    print_json,
    print_table,
    progress_bars,
    warn,
)
from pacjax.cli._user_code import load_function
from pacjax.plot import MOST_NAMES
from pacjax.sweeps.internal import Grid, check_call

_MOST_VALUES = 10**7
_FORMS = "NAME=1,2,3 or NAME=START:STOP:COUNT or NAME=START:STOP:COUNT:log or NAME=a,b,c:names"
# A word that cannot be a number, nor a slip in a range.
_NAME = re.compile(r"(?!(nan|inf|infinity)$)[^\W\d][^:]*", re.IGNORECASE)
_LOWER = re.compile(r"(^|[-_ ])lower$")
_SIZES = ("n", "n_inside", "n_outside", "n_mass", "n_pool")
_MOST_ROWS, _MOST_JSON_CELLS = 60, 100_000


def _check_plot(plot: Path, style: str | None, axes: dict[str, np.ndarray]) -> None:
    """Whatever would stop the plot is found before the sweep runs."""
    formats = optional("matplotlib.backend_bases").FigureCanvasBase.get_supported_filetypes()
    if plot.suffix[1:].lower() not in formats or not plot.parent.is_dir():
        raise ValueError(
            f"--plot must be a .png, .pdf or .svg file in an existing folder, not {plot}"
        )
    varying = sum(len(values) > 1 for values in axes.values())
    if varying not in ((2,) if style == "heat-map" else (1, 2)):
        raise ValueError(
            f"a heat map needs two axes with several values, and lines one or two, not {varying}"
        )
    for name, values in axes.items():
        if values.dtype.kind == "U" and len(values) > MOST_NAMES:
            raise ValueError(f"a plot shows at most {MOST_NAMES} names, but {name} has more")


def _image(result: Any, style: str | None, kind: str) -> bytes:
    """With no date and no random ids, so that the same sweep gives the same bytes."""
    varying = [result[name] for name, length in result.sizes.items() if length > 1]
    dense = len(varying) == 2 and all(axis.dtype.kind != "U" for axis in varying)
    style = style or ("heat-map" if dense and len(varying[1]) > 8 else "lines")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        figure = (pacjax.plot.lines if style == "lines" else pacjax.plot.heat_map)(result)
    warn(str(warning.message) for warning in caught)
    undated = {"pdf": {"CreationDate": None}, "svg": {"Date": None}}
    with optional("matplotlib").rc_context({"svg.hashsalt": "pacjax"}):
        figure.savefig(file := io.BytesIO(), format=kind, metadata=undated.get(kind))
    return file.getvalue()


def _summary(values: Any) -> dict[str, Any]:
    """Read a piece at a time, since the result may be far larger than memory."""
    grid = Grid.of({name: values[name].values for name in values.dims}, (), 2**22)
    least, greatest, failed = math.inf, -math.inf, 0
    for chunk in grid.chunks:
        piece = values[grid.region(chunk)].values
        finite = np.isfinite(piece)
        failed += int(piece.size - finite.sum())
        least = min(least, float(piece.min(where=finite, initial=np.inf)))
        greatest = max(greatest, float(piece.max(where=finite, initial=-np.inf)))
    ends = (None, None) if failed == grid.cells else (least, greatest)
    return {"not_finite": failed, "least": ends[0], "greatest": ends[1]}


def _json_values(array: Any) -> list:
    """JSON has no NaN or infinity."""
    values = array.values.astype(object)
    if array.dtype.kind != "U":
        values[~np.isfinite(array.values)] = None
    return values.tolist()


def _row(cell: dict[str, Any], outputs: Sequence[str], function: str) -> list[str]:
    """Outputs are rounded up, or down where a name says that they are lower bounds."""

    def format_cell(name: str, value: Any) -> str:
        if name not in outputs:
            return value if isinstance(value, str) else f"{value:.6g}"
        said = (function, str(cell.get("bound")), name)
        return rounded(value, up=not any(map(_LOWER.search, said)), digits=6)

    return [format_cell(name, value) for name, value in cell.items()]


def _print(dataset: Any, record: dict[str, Any], summaries: dict[str, dict[str, Any]]) -> None:
    if record["cells"] <= _MOST_ROWS:
        table = dataset.to_dataframe(dim_order=[*record["shape"]]).reset_index()
        rows = (_row(cell, [*summaries], record["function"]) for cell in table.to_dict("records"))
        print_table(record["function"], [*table], rows)
    say = console().print
    for name, found in summaries.items():
        start = f"{name}: " * ("outputs" in record)
        if found["least"] is not None:
            low, high = rounded(found["least"], up=False), rounded(found["greatest"], up=True)
            say(f"{start}{record['cells']:,} cells, with values from {low} to {high}.")
        if failed := found["not_finite"]:
            say(f"{start}{failed:,} cells are not finite. A bound is NaN outside its domain.")
    if record["published"]:
        say("The published formulas are not guarantees.")
    for path in filter(None, (record["out"], record["plot"])):
        say(f"Saved {path}")


def sweep(
    function: str,
    /,
    *axes: str,
    gradient: Annotated[tuple[str, ...], Parameter(negative="")] = (),
    out: Path | None = None,
    plot: Path | None = None,
    style: Literal["heat-map", "lines"] | None = None,
    chunk_size: int = 2**19,
    processes: int | None = None,
    process_id: int | None = None,
    scheduler: str | None = None,
    as_json: Json = False,
    overwrite: Flag = False,
) -> int:
    """For many settings at once: evaluate a bound, a plan or your own JAX function over a grid.

    Example: `pacjax sweep clopper-pearson n=100:1e5:50:log errors=0,5,20 delta=0.05 --out cp.csv`

    Args:
        function: A name from `pacjax bound`, a plan such as labels-needed, or FILE.py:FUNCTION,
            which may return a dict of numbers. Names joined by commas make an axis, `bound`.
        axes: One for each argument: NAME=1,2,3 or NAME=START:STOP:COUNT, with `:log` added for a
            geometric range; or names, as in NAME=a,b,c, with `:names` added if any starts with no
            letter or reads as a number.
        gradient: An axis in which to differentiate. Repeat it for several.
        out: A .zarr or .csv path. The same command resumes a sweep that was interrupted.
        plot: An image file to draw the values in.
        style: The kind of plot; by default, lines for a second axis of up to eight values.
        chunk_size: The most cells that a device takes at once.
        processes: How many processes share the sweep, on any machines that reach its folder.
        process_id: Which of them this is, from 0. Process 0 draws the plot.
        scheduler: The address of a Dask scheduler, whose workers then compute the chunks.
        overwrite: Replace the file of --plot, if another is there. A sweep is never replaced.
    """
    grid = _parse_axes(list(axes))
    shared = processes is not None or process_id is not None
    if shared and (process_id is None or not 0 <= process_id < (processes or 0)):
        raise ValueError("give --processes, and a --process-id below that")
    names = [] if ":" in function else function.split(",")
    built_in = {
        name: look_up(name, SOUND | PLANS | PUBLISHED, "FILE.py:FUNCTION or ") for name in names
    }
    if len(names) > 1:
        if "bound" in grid:
            raise ValueError("the axis bound is given twice, as the list of bounds makes one")
        for name, each in built_in.items():
            check_call(each, [*grid], name)
        grid["bound"] = np.array(names)
    draws = plot is not None and not process_id
    if plot is not None and draws:
        _check_plot(plot, style, grid)
        # The same command, run again, finds its own plot. Only drawing it can show that.
        require_new(plot, overwrite=overwrite or out is None or out.exists())
    fn = _function_of_bound(built_in) if built_in else load_function(function)
    wanted = [name.replace("-", "_") for name in gradient]
    # Whatever the user's own code prints must not spoil the JSON.
    with (
        contextlib.redirect_stdout(sys.stderr),
        progress_bars() as progress,
        _explaining(grid),
        on_dask(scheduler) as executor,
    ):
        result = pacjax.sweep(
            fn,
            grid,
            out=out,
            gradient=wanted,
            chunk_size=chunk_size,
            progress=progress,
            processes=processes,
            process_id=process_id,
            executor=executor,
        )
    outputs = result.attrs.get("outputs")
    dataset = result if wanted or outputs else result.to_dataset()
    values = dataset[outputs[0] if outputs else "value"].assign_attrs(result.attrs)
    if plot is not None and draws:
        image = _image(dataset if outputs else values, style, plot.suffix[1:].lower())
        write_file(plot, image, overwrite=overwrite)

    modules = [getattr(each, "__module__", None) for each in (fn, *built_in.values())]
    summaries = {name: _summary(dataset[name]) for name in outputs or ["value"]}
    record = {
        "function": result.attrs["function"],
        "published": pacjax.published.__name__ in modules,
        "shape": dict(values.sizes),
        "cells": values.size,
        # The user's names are kept apart from the record's own.
        **({"outputs": summaries} if outputs else summaries["value"]),
        "out": out and str(out),
        "plot": str(plot) if draws else None,
    }
    if not as_json:
        _print(dataset, record, summaries)
        return DONE
    if record["cells"] <= _MOST_JSON_CELLS:
        record["axes"] = {name: _json_values(values[name]) for name in values.dims}
        variables = {name: _json_values(array) for name, array in dataset.items()}
        record |= {"variables": variables} if outputs else variables
    print_json(record)
    return DONE


@contextlib.contextmanager
def _explaining(axes: dict[str, np.ndarray]) -> Iterator[None]:
    """A mistyped name, or a mistyped number that reads as one, fails inside the function."""
    try:
        yield
    except (TypeError, KeyError, AttributeError) as error:
        names = [name for name, values in axes.items() if values.dtype.kind == "U"]
        if not names or isinstance(error, UntraceableError):
            raise
        raise ValueError(
            f"the function failed, given names for {' and '.join(names)}: "
            f"{type(error).__name__}: {error}"
        ) from None


def _function_of_bound(functions: Functions) -> Callable[..., Any]:
    """The one function, or one that picks among them by its argument `bound`."""

    def bounds(bound: str, **arguments: Any) -> Any:
        return functions[bound](**arguments)

    return bounds if len(functions) > 1 else next(iter(functions.values()))


def _axis(name: str, text: str) -> np.ndarray:
    words = [word.strip() for word in text.removesuffix(":names").split(",")]
    if text.endswith(":names") or all(map(_NAME.fullmatch, words)):
        if not all(words):
            raise ValueError("a name is empty")
        return np.array(words)
    if ":" not in text:
        return np.array([float(word) for word in words])
    parts = text.removesuffix(":log").split(":")
    start, stop, count = map(float, parts)
    if not (1 <= count <= _MOST_VALUES and count % 1 == 0 and np.isfinite([start, stop]).all()):
        raise ValueError(f"the ends must be finite, and COUNT whole, from 1 to {_MOST_VALUES:,}")
    if text.endswith(":log") and min(start, stop) <= 0:
        raise ValueError("a log range must be positive")
    values = (np.geomspace if text.endswith(":log") else np.linspace)(start, stop, int(count))
    # Sample sizes are whole, and the published sums exist for no others.
    return np.unique(values.round()) if name in _SIZES else values


def _parse_axes(specifications: list[str]) -> dict[str, np.ndarray]:
    axes = {}
    for specification in specifications:
        name, _, text = specification.partition("=")
        name = name.strip().replace("-", "_")
        if name in axes:
            raise ValueError(f"the axis {name} is given twice")
        try:
            axes[name] = _axis(name, text)
        except ValueError as error:
            raise ValueError(
                f"cannot read the axis {specification!r} ({error}); write {_FORMS}"
            ) from None
    return axes
