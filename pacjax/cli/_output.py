"""What every command shares: results on standard output, and progress on standard error."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter
from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TextColumn, TimeElapsedColumn
from rich.table import Table

from pacjax._outputs import require_free
from pacjax._progress import Progress as Report
from pacjax.io import save_certificate
from pacjax.io.internal import FILES, RECORD, REPORT

Flag = Annotated[bool, Parameter(negative="")]
Json = Annotated[
    bool, Parameter(name="--json", negative="", help="Print one JSON object and nothing else.")
]
Target = Annotated[float | None, Parameter(help="Exit with status 1 unless the bound is this low.")]

DONE, MISSED, BAD_INPUT = 0, 1, 2


def check_target(target: float | None, most: float = 1, *, least: float = 0) -> None:
    if target is not None and not least <= target <= most:
        raise ValueError(
            f"--target must be at least {least:g} and at most {most:g}, but it is {target}"
        )


def status(risk_upper: float, target: float | None) -> int:
    if target is None or risk_upper <= target:
        return DONE
    console(stderr=True).print(f"The target of {target:.15g} was missed.")
    return MISSED


def console(*, stderr: bool = False) -> Console:
    """Text stays text: brackets in it are not markup."""
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False)


def print_json(record: dict[str, Any]) -> None:
    print(json.dumps(record, indent=2, allow_nan=False))


def print_table(title: str, headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = Table(box=box.SIMPLE_HEAD)
    for heading in headings:
        table.add_column(heading, overflow="fold")
    for row in rows:
        table.add_row(*row)
    console().print(title)
    console().print(table)


@contextmanager
def progress_bars() -> Iterator[Report]:
    """One bar for each stage that is reported."""
    columns = TextColumn("{task.description}"), BarColumn(), TimeElapsedColumn()
    tasks: dict[str, TaskID] = {}
    with Progress(*columns, console=console(stderr=True), redirect_stdout=False) as bars:

        def report(stage: str, done: int, total: int) -> None:
            if stage not in tasks:
                tasks[stage] = bars.add_task(stage)
            elif done == 0:
                bars.reset(tasks[stage])
            bars.update(tasks[stage], completed=done if total else 1, total=total or 1)

        yield report


def say_notes(notes: Iterable[str]) -> None:
    for note in notes:
        console(stderr=True).print(f"Note: {note}", soft_wrap=True)


def print_assumptions(claim: str, assumptions: Iterable[str]) -> None:
    console().print(f"{claim} This assumes:")
    for assumption in assumptions:
        console().print(f"- {assumption}")


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        console(stderr=True).print(f"Warning: {warning}", soft_wrap=True)


def check_out(out: Path | None, overwrite: bool) -> None:
    """Refuse a place that cannot be saved to, before the work is done."""
    if out is not None:
        require_free(out, FILES)
        if not overwrite and (out / RECORD).exists():
            raise ValueError(
                f"{out} already holds a certificate; choose a new folder, or give --overwrite"
            )
        require_free(out, FILES if overwrite else ())


def save(certificate: Any, out: Path | None, overwrite: bool, points: Any = None) -> None:
    message = "To save this certificate, with its report, give --out."
    if out is not None:
        save_certificate(certificate, out, points=points, overwrite=overwrite)
        message = f"Saved. The report is {out / REPORT}"
    console(stderr=True).print(message, soft_wrap=True)


def deliver(
    certificate: Any,
    show: Callable[[Any], None],
    *,
    as_json: bool,
    out: Path | None,
    overwrite: bool,
    points: Any = None,
) -> None:
    """Print it first, so that a failure to save loses nothing."""
    warn(certificate.warnings)
    if as_json:
        print_json(certificate.to_dict() | {"claim": str(certificate)})
    else:
        show(certificate)
    save(certificate, out, overwrite, points)
