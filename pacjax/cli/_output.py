"""What every command shares: results on standard output, and progress on standard error."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Annotated, Any

from cyclopts import Parameter
from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TextColumn, TimeElapsedColumn
from rich.table import Table

from pacjax._progress import Progress as Report

Json = Annotated[
    bool, Parameter(name="--json", negative="", help="Print one JSON object and nothing else.")
]
Target = Annotated[float | None, Parameter(help="Exit with status 1 unless the bound is this low.")]

DONE, MISSED, BAD_INPUT = 0, 1, 2


def check_target(target: float | None, most: float = 1) -> None:
    if target is not None and not 0 <= target <= most:
        raise ValueError(f"--target must be at least 0 and at most {most:g}, but it is {target}")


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
